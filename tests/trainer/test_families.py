"""Recurrent layers, attention sinks and capped scores on the forest, against the objective one call at a time."""

import random
from itertools import pairwise

import pytest
import torch

from clawtree.trainer import transformers_internals
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.passes import traverse
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.recurrent import recurrences
from clawtree.trainer.recurrent.recurrences import SEGMENTS_PER_PASS, DeltaRule
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import ARCHITECTURES, FAMILIES, RARER_FAMILIES, save_model
from tests.support.objective import gradient_error
from tests.support.records import make_call, make_rollout, random_groups

CHANGES = ARCHITECTURES | FAMILIES | RARER_FAMILIES
KINDS = [*FAMILIES, *(pytest.param(kind, marks=pytest.mark.long) for kind in RARER_FAMILIES)]


@pytest.mark.parametrize("lora", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_trains_on_the_forest_with_the_plain_gradient(tmp_path, kind, lora):
    folder = save_model(tmp_path, kind, **CHANGES[kind])
    assert PolicyModel(folder, "policy", LearnerSettings(), Placement()).fallback_reason is None
    assert gradient_error(folder, kind, "ppo", lora, pass_tokens=10, recompute=not lora) < 1e-4


@pytest.mark.parametrize("pass_tokens", [1, 3, 4096])
def test_a_state_is_handed_on_at_any_cut(models, monkeypatch, pass_tokens):
    monkeypatch.setattr(recurrences, "REFERENCE_TOKENS", 2)
    groups = random_groups(random.Random(1))[:1]
    assert gradient_error(models("qwen3_5_text"), 1, groups=groups, pass_tokens=pass_tokens) < 1e-4


def test_a_forest_of_short_branches_gets_passes_with_few_states(models):
    rollouts = [make_rollout([make_call([2, first, second], [5, 6])]) for first in range(40) for second in range(40)]
    trainer = Trainer(models("qwen3_5_text"), AlgorithmSettings(), LearnerSettings())
    (plan,) = trainer.policy.plans(build_forest(rollouts))
    assert max(len(each.rows) for each, _ in traverse(plan)) <= 2 * SEGMENTS_PER_PASS


def test_segments_are_packed_as_flash_linear_attention_takes_them(models, monkeypatch):
    """Its kernels need a GPU. This one has their interface: one row, its bounds, and a state for each segment."""
    packed_calls = []

    def with_bounds(chunked):
        def rule(*inputs, initial_state, cu_seqlens=None, cu_seqlens_cpu=None, **options):
            if cu_seqlens is None:
                return chunked(*inputs, initial_state=initial_state, **options)
            assert len(inputs[0]) == 1 and torch.equal(cu_seqlens, cu_seqlens_cpu)
            packed_calls.append(cu_seqlens)
            results = [
                chunked(*(each[:, start:stop] for each in inputs), initial_state=state[None], **options)
                for (start, stop), state in zip(pairwise(cu_seqlens.tolist()), initial_state, strict=True)
            ]
            outputs, states = zip(*results, strict=True)
            return torch.cat(outputs, dim=1), torch.cat(states)

        return rule

    def packing_rule(chunked, stepwise, packs):
        return DeltaRule(with_bounds(chunked), stepwise, packs=True)

    monkeypatch.setattr(transformers_internals, "DeltaRule", packing_rule)
    assert gradient_error(models("qwen3_5_text"), 0, pass_tokens=40) < 1e-4
    assert packed_calls


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["qwen3_5_text", *FAMILIES])
def test_on_cuda(tmp_path, kind):
    wide = {"linear_key_head_dim": 32, "linear_value_head_dim": 32} if "qwen3_5" in kind else {}
    folder = save_model(tmp_path, kind, **CHANGES[kind] | wide)
    placement = Placement("cuda", "bfloat16")
    assert PolicyModel(folder, "policy", LearnerSettings(), placement).fallback_reason is None
    error = gradient_error(folder, 0, "ppo", placement=placement, first=True, pass_tokens=10)
    assert error < (0.3 if "num_experts_per_tok" in CHANGES[kind] else 0.06)  # Rounding flips some routes.
