"""GSPO: GRPO's advantage, with one ratio for a whole rollout, which is clipped whole."""

import torch
from torch import Tensor

from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.algorithm import Algorithm


def rollout_ratios(log_ratios: Tensor, rollouts: Tensor) -> Tensor:
    """For each token, the geometric mean of the ratios of its rollout's tokens, over all calls."""
    counts = torch.bincount(rollouts)
    sums = torch.zeros_like(counts, dtype=torch.float64).index_add_(0, rollouts, log_ratios.double())
    return (sums / counts).exp().float()[rollouts]


GSPO = Algorithm(grpo.advantages, clip=(3e-4, 4e-4), shared_ratio=rollout_ratios)
