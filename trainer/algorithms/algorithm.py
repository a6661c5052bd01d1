"""What sets one algorithm apart from another. All share the clipped loss."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from clawtree.core.records.rollout import Group
from clawtree.trainer.settings import AlgorithmSettings


@dataclass(frozen=True)
class Algorithm:
    credit: Callable[[Group, AlgorithmSettings], Tensor]
    """One number per rollout: its advantage, or its return where there is a critic."""
    clip: tuple[float, float]
    """The defaults of `clip_low` and `clip_high`."""
    shared_ratio: Callable[[Tensor, Tensor], Tensor] | None = None
    """From each token's log-ratio and rollout, to a ratio that takes the place of its own."""
    critic: bool = False
    per_call: bool = False
    """`credit` has one number for each call of each rollout instead."""
