"""PPO's clipped loss, under truncated importance sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clawtree.trainer.losses.loss import Loss, LossInputs

if TYPE_CHECKING:
    from torch import Tensor


def per_token(tokens: LossInputs) -> Tensor:
    return -(tokens.ratio * tokens.advantages).minimum(_clipped_gain(tokens)) * tokens.importance


def is_clipped(tokens: LossInputs) -> Tensor:
    return _clipped_gain(tokens) < tokens.ratio * tokens.advantages


def _clipped_gain(tokens: LossInputs) -> Tensor:
    low, high = tokens.clip
    return tokens.ratio.clamp(1 - low, 1 + high) * tokens.advantages


CLIPPED = Loss(per_token, is_clipped, scales_advantage=True)
