"""PPO's objective with images, one call at a time through the whole model, against the trainer's gradient."""

from types import SimpleNamespace

import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers import AutoImageProcessor, AutoModelForImageTextToText

from clawtree.core.records.image_layout import image_layout
from clawtree.core.records.rollout import call_media
from clawtree.trainer.batch import build_batch
from clawtree.trainer.model.ranks import local, whole
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from clawtree.trainer.update import Statistics, critic_gradient, policy_gradient
from tests.support.objective import LORA_ALPHA, LORA_RANK, TEMPERATURE, nudge, per_call_loss


def inputs_by_tokens(folder, group):
    """Return each call's inputs to a Qwen model, by its tokens, which is all that `per_call_loss` hands over."""
    layout = image_layout(folder)
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    inputs = {}
    for rollout in group:
        for index in range(len(rollout.calls)):
            images = [layout.scaled(each, rollout.images[each.hash]) for each in call_media(rollout.calls, index)]
            row = torch.tensor([list(rollout.tokens(index))])
            marks = {"input_ids": row, "mm_token_type_ids": (row == layout.token).int()}
            inputs[tuple(row[0].tolist())] = {**processor(images, return_tensors="pt"), **marks}
    assert len(inputs) == sum(len(rollout.calls) for rollout in group)
    return inputs


class WholeCopy:
    """The whole model, with a network's present weights."""

    def __init__(self, folder, inputs, network, critic=False):
        self._inputs = inputs
        self._whole = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
        if targets := {name.split(".")[-4] for name in network.trained() if ".lora_A." in name}:
            inject_adapter_in_model(LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=targets), self._whole)
        if critic:
            self._whole.lm_head = torch.nn.Linear(self._whole.lm_head.in_features, 1)
        self.lm_head = self._whole.lm_head
        own = {name.replace("language_model.", ""): weight for name, weight in self._whole.named_parameters()}
        self._pairs = [(each, own[name.replace("language_model.", "")]) for name, each in network.trained().items()]
        for trained, copied in self._pairs:
            copied.data.copy_(whole(trained))

    def model(self, row):
        return self._whole.model(**self._inputs[tuple(row[0].tolist())], use_cache=False)

    def __call__(self, row):
        return SimpleNamespace(logits=self.lm_head(self.model(row).last_hidden_state))

    def gradient_error(self):
        found = torch.cat([whole(trained, local(trained.grad)).flatten() for trained, _ in self._pairs])
        expected = torch.cat([copied.grad.flatten() for _, copied in self._pairs])
        return float((found - expected).norm() / expected.norm())


def ppo_gradient_error(folder, group, lora, placement=None):
    """The worse of the policy's and the critic's, in a step's later update."""
    settings = AlgorithmSettings("ppo", value_warmup=0, clip_low=0.03, clip_high=0.05, kl=0.3)
    adapters = {"lora_rank": LORA_RANK, "lora_alpha": LORA_ALPHA} if lora else {}
    trainer = Trainer(folder, settings, LearnerSettings(pass_tokens=25, **adapters), placement, temperature=TEMPERATURE)
    policy = trainer.policy.network
    assert policy.fallback_reason is None
    inputs = inputs_by_tokens(folder, group)

    def nudged(size):
        nudge(policy, size)
        nudge(trainer.critic.network, size)
        return WholeCopy(folder, inputs, policy), WholeCopy(folder, inputs, trainer.critic.network, critic=True)

    start = WholeCopy(folder, inputs, policy)
    old, old_critic = nudged(0.02)
    minibatch = trainer.prepare(build_batch([group], settings), first=False)
    now, critic = nudged(0.003)
    critic_gradient(trainer.critic, minibatch, settings, Statistics())
    policy_gradient(trainer.policy, minibatch, settings, Statistics())
    per_call_loss([group], settings, start, old, now, old_critic, critic).backward()
    return max(now.gradient_error(), critic.gradient_error())
