"""GRPO: a rollout's advantage is its score, standardised within its group."""

import torch
from torch import Tensor

from clawtree.core.records import Group

EPSILON = 1e-6


def advantages(group: Group) -> Tensor:
    """One per rollout. The baseline is over rollouts, however many branches each one has."""
    scores = torch.tensor([rollout.score for rollout in group], dtype=torch.float64)
    if scores.min() == scores.max():  # Rounding in the mean must not look like a signal.
        return torch.zeros(len(group))
    return ((scores - scores.mean()) / (scores.std(correction=0) + EPSILON)).float()
