"""Running an algorithm's estimator on a group, and checking what a user's own returns."""

import random

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Group
from clawtree.core.seeds import derive_seed
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings


def advantages_or_returns(group: Group, settings: AlgorithmSettings) -> list[Tensor]:
    """Return, for each rollout, the advantage of each of its calls. With a critic, give their returns instead."""
    algorithm = settings.load()
    if settings.is_shipped:
        values = _estimate(algorithm, group, settings)
    else:
        values = _estimate_with_checks(algorithm, group, settings)
    calls = [len(rollout.calls) for rollout in group]
    if not algorithm.per_call:
        values = values.repeat_interleave(torch.tensor(calls))
    return list(values.split(calls))


def _estimate(algorithm: Algorithm, group: Group, settings: AlgorithmSettings) -> Tensor:
    return torch.tensor([float(value) for value in algorithm.estimator(group, settings)], dtype=torch.float32)


def _estimate_with_checks(algorithm: Algorithm, group: Group, settings: AlgorithmSettings) -> Tensor:
    """Run a user's estimator. It seeds the whole process first, since every rank must draw the same numbers."""
    seed = derive_seed(*(rollout.id for rollout in group)) % 2**32
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    try:
        estimates = [torch.as_tensor(each, dtype=torch.float32) for each in algorithm.estimator(group, settings)]
    except Exception as error:
        raise ClawtreeError(f"algorithm={settings.name} failed: {type(error).__name__}: {error}") from None
    unit = "calls" if algorithm.per_call else "rollouts"
    if any(each.numel() != 1 for each in estimates):
        raise ClawtreeError(f"algorithm={settings.name} gave several numbers for one of the {unit}; give each just one")
    values = torch.tensor([each.item() for each in estimates])
    expected = sum(len(rollout.calls) for rollout in group) if algorithm.per_call else len(group)
    if len(values) != expected or not values.isfinite().all():
        raise ClawtreeError(
            f"algorithm={settings.name} gave {values.tolist()} for {expected} {unit}; give each a finite number"
        )
    return values
