"""GRPO: a rollout's advantage is its score, relative to its group."""

import torch
from torch import Tensor

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings

EPSILON = 1e-6


def advantages(group: Group, settings: AlgorithmSettings) -> Tensor:
    """One per rollout. The baseline is over rollouts, however many branches each one has."""
    scores = torch.tensor([rollout.score for rollout in group], dtype=torch.float64)
    return relative(scores, settings.standardise, correction=0).float()


def relative(values: Tensor, standardise: bool, correction: int) -> Tensor:
    if values.min() == values.max():  # Rounding in the mean must not look like a signal.
        return torch.zeros_like(values)
    return (values - values.mean()) / (values.std(correction=correction) + EPSILON if standardise else 1)


GRPO = Algorithm(advantages, clip=(0.2, 0.28))
