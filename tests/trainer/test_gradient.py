"""The forest is only a layout: its gradient is that of the plain objective, computed one call at a time."""

import random
import statistics
from collections import defaultdict

import pytest
import torch
from transformers import AutoModelForCausalLM

from clawtree.trainer.batch import build_batch
from clawtree.trainer.policy import Policy
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import plain_logprobs, save_model
from tests.support.records import random_groups

ARCHITECTURES = {"llama": {}, "qwen3": {"tie_word_embeddings": False}, "mistral": {"sliding_window": 5}}
TEMPERATURE = 0.8


@pytest.fixture(scope="module", params=ARCHITECTURES)
def folder(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), request.param, **ARCHITECTURES[request.param])


def flat_gradient(model):
    return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])


def per_call_gradient(model, reference, groups, settings):
    rollouts = [rollout for group in groups for rollout in group]
    all_tokens = sum(len(call.reply) for rollout in rollouts for call in rollout.calls)
    for group in groups:
        scores = [rollout.score for rollout in group]
        for rollout in group:
            advantage = (rollout.score - statistics.mean(scores)) / (statistics.pstdev(scores) + 1e-6)
            own_tokens = sum(len(call.reply) for call in rollout.calls)
            for index, call in enumerate(rollout.calls):
                logprobs = plain_logprobs(model, rollout.tokens(index), len(call.reply), TEMPERATURE)
                start = plain_logprobs(reference, rollout.tokens(index), len(call.reply), TEMPERATURE).detach()
                weight = (logprobs.detach() - torch.tensor(call.logprobs)).exp().clamp(max=settings.importance_cap)
                kl = (start - logprobs).exp() - (start - logprobs) - 1
                loss = (weight * (settings.kl * kl - advantage * logprobs)).sum()
                (loss / (all_tokens if settings.average == "token" else own_tokens * len(rollouts))).backward()
    return flat_gradient(model)


def gradient_error(folder, seed, device="cpu", dtype="float32"):
    draws = random.Random(seed)
    groups = random_groups(draws)
    settings = AlgorithmSettings(average=draws.choice(["rollout", "token"]), kl=draws.choice([0, 0.3]))
    trainer = Trainer(folder, settings, LearnerSettings(recompute=False), temperature=TEMPERATURE, device=device)
    layout = {"block_tokens": draws.choice([1, 3, 16, 256]), "chunk_rows": draws.choice([2, 1024])}
    trainer.policy = Policy(trainer.model, TEMPERATURE, dtype, recompute=draws.random() < 0.5, **layout)
    plain, reference = (AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager") for _ in range(2))
    with torch.no_grad():
        for model in (trainer.model, plain):  # Away from the starting model, so that the KL term has a gradient.
            model.model.norm.weight *= 1.1
    trainer.accumulate_gradient(build_batch(groups, settings), None, defaultdict(list))
    expected = per_call_gradient(plain, reference, groups, settings)
    return float((flat_gradient(trainer.model) - expected).norm() / expected.norm())


@pytest.mark.parametrize("seed", range(20))
def test_the_forest_gradient_equals_the_per_call_gradient(folder, seed):
    assert gradient_error(folder, seed) < 1e-4


@pytest.mark.parametrize("seed", range(2))
def test_in_bfloat16_it_is_close(folder, seed):
    assert 1e-4 < gradient_error(folder, seed, dtype="bfloat16") < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-4), ("bfloat16", 0.2)])
@pytest.mark.parametrize("seed", range(2))
def test_on_cuda(folder, seed, dtype, bound):
    assert gradient_error(folder, seed, "cuda", dtype) < bound
