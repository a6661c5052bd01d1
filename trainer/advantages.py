"""Running an algorithm's estimator on a group, and checking what a user's own returns."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Call, Group
from clawtree.core.seeds import derive_seed
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.length_penalty import length_penalties
from clawtree.trainer.settings import AlgorithmSettings


def token_values(group: Group, settings: AlgorithmSettings) -> list[list[Tensor]]:
    """Return the advantage of each reply token, by rollout and call. With a critic, give the returns instead.

    The length penalty comes after the estimator, since standardising would blow it up wherever all scores are equal.
    """
    penalties = length_penalties(group, settings.length_penalty)
    if not settings.load().critic:
        penalties = grpo.normalise(penalties, standardise=False)
    values = _estimate(group, settings) if settings.is_shipped else _estimate_with_checks(group, settings)
    return [[each - penalty for each in calls] for calls, penalty in zip(values, penalties, strict=True)]


def _estimate(group: Group, settings: AlgorithmSettings) -> list[list[Tensor]]:
    algorithm = settings.load()
    estimates = list(algorithm.estimator(group, settings))
    if not algorithm.per_call:
        _require_one_each(estimates, group, "rollouts")
        return [_of_calls(estimate, rollout.calls) for estimate, rollout in zip(estimates, group, strict=True)]
    _require_one_each(estimates, [call for rollout in group for call in rollout.calls], "calls")
    remaining = iter(estimates)
    return [[_of_tokens(next(remaining), call) for call in rollout.calls] for rollout in group]


def _of_calls(estimate: Any, calls: Sequence[Call]) -> list[Tensor]:
    """Spread a rollout's estimate, which is a number or a sequence with an entry for each call."""
    is_sequence = isinstance(estimate, Sequence) or getattr(estimate, "ndim", 0) > 0
    entries = list(estimate) if is_sequence else [estimate]
    if len(entries) == 1 and torch.as_tensor(entries[0]).numel() == 1:
        entries *= len(calls)
    _require_one_each(entries, calls, "calls of a rollout")
    return [_of_tokens(entry, call) for entry, call in zip(entries, calls, strict=True)]


def _of_tokens(estimate: Any, call: Call) -> Tensor:
    """Spread a call's estimate, which is a number or a sequence with one for each token of its reply."""
    values = torch.as_tensor(estimate, dtype=torch.float32).detach().flatten()
    if not values.isfinite().all():
        raise ValueError("it gave a number that is not finite")
    if len(values) == 1:
        return values.expand(len(call.reply))
    _require_one_each(values, call.reply, "tokens of a reply")
    return values


def _require_one_each(entries: Any, units: Sequence[object], name: str) -> None:
    if len(entries) != len(units):
        raise ValueError(f"it gave {len(entries)} entries for {len(units)} {name}; give one for each")


def _estimate_with_checks(group: Group, settings: AlgorithmSettings) -> list[list[Tensor]]:
    """Run a user's estimator. It seeds the whole process first, since every rank must draw the same numbers."""
    seed = derive_seed(*(rollout.id for rollout in group)) % 2**32
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    try:
        return _estimate(group, settings)
    except Exception as error:
        raise ClawtreeError(f"algorithm={settings.name} failed: {type(error).__name__}: {error}") from None
