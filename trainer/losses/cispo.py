"""CISPO (MiniMax-M1, arXiv 2506.13585): the importance weight is clipped, so every token keeps a gradient.

The paper has no lower bound. The upper bound of 5 is ScaleRL's (arXiv 2510.13786).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from clawtree.trainer.losses.loss import Loss, LossInputs

if TYPE_CHECKING:
    from torch import Tensor


def per_token(tokens: LossInputs) -> Tensor:
    return -_weight(tokens) * tokens.advantages * tokens.logprobs


def is_clipped(tokens: LossInputs) -> Tensor:
    return _weight(tokens) != _ratio(tokens)


def _ratio(tokens: LossInputs) -> Tensor:
    return (tokens.logprobs.detach() - tokens.sampler_logprobs).exp()


def _weight(tokens: LossInputs) -> Tensor:
    low, high = tokens.clip
    return _ratio(tokens).clamp(1 - low, 1 + high)


CISPO = Loss(per_token, is_clipped, clip=(1.0, 4.0), scales_advantage=True, reads_shared_ratio=False)
