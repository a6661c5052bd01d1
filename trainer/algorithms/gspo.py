"""GSPO: GRPO's advantage, with one importance ratio for a whole rollout, which is clipped whole."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clawtree.trainer.algorithms import grpo
from clawtree.trainer.algorithms.algorithm import Algorithm

if TYPE_CHECKING:
    from torch import Tensor


def rollout_ratios(log_ratios: Tensor, rollouts: Tensor) -> Tensor:
    """Return, for each token, the geometric mean of the ratios of its rollout's tokens, over all calls."""
    counts = rollouts.bincount()
    log_ratios = log_ratios.double()
    sums = log_ratios.new_zeros(len(counts)).index_add_(0, rollouts, log_ratios)
    return (sums / counts).exp().float()[rollouts]


GSPO = Algorithm(grpo.advantages, clip=(3e-4, 4e-4), shared_ratio=rollout_ratios)
