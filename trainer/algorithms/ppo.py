"""Tree-PPO, with ClawGym II's advantage: gamma = lambda = 1, so A_t = R - V(s_t).

Nothing is backed up across a branch point. A state that rollouts share has one value, and is drawn towards the
return of each.
"""

import torch
from torch import Tensor

from clawtree.core.records.rollout import Group
from clawtree.trainer.algorithms.algorithm import Algorithm
from clawtree.trainer.settings import AlgorithmSettings


def returns(group: Group, settings: AlgorithmSettings) -> Tensor:
    return torch.tensor([rollout.score for rollout in group], dtype=torch.float32)


def advantages(returns: Tensor, values: Tensor) -> Tensor:
    return returns - values


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    """For each sampled token. No other position has a loss."""
    return (values - returns).square() / 2


def explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    return 1 - (returns - values).var(correction=0) / returns.var(correction=0)


PPO = Algorithm(returns, clip=(0.2, 0.28), critic=True)
