"""The plain objective, one call at a time through transformers and peft alone, against the trainer's gradient."""

import copy
import random
import statistics

import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers import AutoModelForCausalLM

from clawtree.core.records.token_masks import FORCED, allowed_tokens
from clawtree.core.seeds import derive_seed
from clawtree.trainer.batch import build_batch
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.model.ranks import local, whole
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from clawtree.trainer.update import Statistics, critic_gradient, policy_gradient
from tests.support.records import random_groups

TEMPERATURE = 0.8
LORA_RANK, LORA_ALPHA = 3, 5


def nudge(network, size):
    """Move every trained weight, in the same way at any world size."""
    for name, weight in network.trained().items():
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(derive_seed(name, size)))
        local(weight).add_(size * noise[network.placement.ranks.own_rows(len(weight))].to(weight.device))


def plain_copy(folder, network, critic=False):
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", experts_implementation="eager")
    if targets := {name.split(".")[-4] for name in network.trained() if ".lora_A." in name}:
        inject_adapter_in_model(LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=targets), model)
    if critic:
        model.lm_head = torch.nn.Linear(model.config.hidden_size, 1)
    for name, weight in network.trained().items():
        model.get_parameter(name).data.copy_(whole(weight))
    return model


def unforced(call):
    return torch.tensor([not call.masks or call.masks.indices[place] != FORCED for place in range(len(call.reply))])


def plain_distributions(model, tokens, call):
    logits = model(torch.tensor([list(tokens)])).logits[0, -len(call.reply) - 1 : -1] / TEMPERATURE
    allowed = torch.ones_like(logits, dtype=torch.bool)
    for place, index in enumerate(call.masks.indices if call.masks else []):
        if index != FORCED:
            allowed[place] = torch.from_numpy(allowed_tokens(call.masks.table[index], logits.shape[1]))
    return torch.distributions.Categorical(logits=logits.where(allowed, -torch.inf))


def plain_logprobs(model, tokens, call):
    return plain_distributions(model, tokens, call).log_prob(torch.tensor(call.reply))


def plain_entropy(model, tokens, call):
    return plain_distributions(model, tokens, call).entropy()


def plain_values(critic, tokens, call):
    values = critic.lm_head(critic.model(torch.tensor([list(tokens)])).last_hidden_state)
    return values[0, -len(call.reply) - 1 : -1, 0]


def per_call_loss(groups, settings, start, old, now, old_critic, critic):
    rollouts = [rollout for group in groups for rollout in group]
    all_tokens = sum(int(unforced(call).sum()) for rollout in rollouts for call in rollout.calls)
    teacher = settings.teacher and AutoModelForCausalLM.from_pretrained(settings.teacher, attn_implementation="eager")
    total = 0
    for group in groups:
        scores = [rollout.score for rollout in group]
        for rollout in group:

            def each_call(function, model, rollout=rollout):
                calls = enumerate(rollout.calls)
                return torch.cat([function(model, rollout.tokens(n), call)[unforced(call)] for n, call in calls])

            logprobs = each_call(plain_logprobs, now)
            if not len(logprobs):
                continue
            with torch.no_grad():
                before, reference = (each_call(plain_logprobs, model) for model in (old, start))
                if critic:
                    advantage = rollout.score - each_call(plain_values, old_critic)
                else:
                    deviation = statistics.pstdev(scores) + 1e-6 if settings.standardise else 1
                    advantage = (rollout.score - statistics.mean(scores)) / deviation
                if settings.name == "distil":
                    advantage = 0
                if teacher:
                    advantage = advantage + settings.teacher_weight * (each_call(plain_logprobs, teacher) - before)
            sampled = torch.cat([torch.tensor(call.logprobs)[unforced(call)] for call in rollout.calls])
            ratio = (logprobs - before).exp()
            if settings.name == "gspo":
                ratio = (logprobs - before).mean().detach().exp() * (logprobs - logprobs.detach()).exp()
            clipped = ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high)
            kl = (reference - logprobs).exp() - (reference - logprobs) - 1
            importance = (before - sampled).exp().clamp(max=settings.importance_cap)
            if settings.loss == "cispo":
                weight = (logprobs - sampled).exp().clamp(1 - settings.clip_low, 1 + settings.clip_high)
                loss = -weight.detach() * advantage * logprobs
            else:
                loss = -torch.minimum(ratio * advantage, clipped * advantage) * importance
            loss = loss + settings.kl * kl * importance
            if settings.entropy_bonus:
                loss = loss - settings.entropy_bonus * each_call(plain_entropy, now) * importance
            if critic:
                loss = loss + (each_call(plain_values, critic) - rollout.score) ** 2 / 2
            total = total + loss.sum() / (all_tokens if settings.average == "token" else len(loss) * len(rollouts))
    return total


def relative_error(network, plain):
    found = torch.cat([whole(weight, local(weight.grad)).flatten().cpu() for weight in network.trained().values()])
    expected = torch.cat([plain.get_parameter(name).grad.flatten() for name in network.trained()])
    return float((found - expected).norm() / expected.norm())


def gradient_error(
    folder,
    seed,
    name="grpo",
    lora=False,
    groups=None,
    placement=None,
    first=None,
    resident_tokens=None,
    algorithm=None,
    **learner,
):
    """The worse of the policy's and the critic's. The seed chooses the batch, and whatever is not given."""
    draws = random.Random(seed)
    groups = groups or random_groups(draws)
    options = {"average": ["rollout", "token"], "kl": [0, 0.3], "standardise": [True, False]}
    drawn = {key: draws.choice(values) for key, values in options.items()}
    settings = AlgorithmSettings(name, value_warmup=0, clip_low=0.03, clip_high=0.05, **drawn | (algorithm or {}))
    learner = {"pass_tokens": draws.choice([2, 7, 20, 4096]), "recompute": draws.random() < 0.5} | learner
    adapters = {"lora_rank": LORA_RANK, "lora_alpha": LORA_ALPHA} if lora else {}
    placement, first = placement or Placement(), draws.random() < 0.5 if first is None else first
    budget = PassBudget(learner["pass_tokens"], resident_tokens)
    learner = LearnerSettings(**learner, **adapters)
    trainer = Trainer(folder, settings, learner, placement, temperature=TEMPERATURE, budget=budget)
    networks = [executor.network for executor in (trainer.policy, trainer.critic) if executor]

    def snapshot(size):
        for network in networks:
            nudge(network, size)
        return plain_copy(folder, networks[0]), trainer.critic and plain_copy(folder, networks[1], critic=True)

    start = plain_copy(folder, networks[0])
    old, old_critic = snapshot(0.02)
    minibatch = trainer.prepare(build_batch(groups, settings, placement.device), first)
    now, critic = copy.deepcopy((old, old_critic)) if first else snapshot(0.003)
    if critic:
        critic_gradient(trainer.critic, minibatch, settings, Statistics())
    policy_gradient(trainer.policy, minibatch, settings, Statistics())
    per_call_loss(groups, settings, start, old, now, old_critic, critic).backward()
    return max(relative_error(network, plain) for network, plain in zip(networks, (now, critic), strict=False))
