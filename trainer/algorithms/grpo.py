"""GRPO: a rollout's advantage is its score, relative to its group."""

import torch
from torch import Tensor

from clawtree.core.records import Group
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings

EPSILON = 1e-6


def advantages(group: Group, settings: AlgorithmSettings) -> Tensor:
    """One per rollout. The baseline is over rollouts, however many branches each one has."""
    scores = torch.tensor([rollout.score for rollout in group], dtype=torch.float64)
    if scores.min() == scores.max():  # Rounding in the mean must not look like a signal.
        return torch.zeros(len(group))
    deviation = scores.std(correction=0) + EPSILON if settings.standardise else 1
    return ((scores - scores.mean()) / deviation).float()


GRPO = Algorithm(advantages, clip=(0.2, 0.28))
