"""DPPO (arXiv 2602.04879), with binary total variation: the trust region bounds a token's change in probability.

A rare token may so grow many times over, where a clipped ratio would hold it back. The region lies around the sampler's
policy, as the paper asks.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from clawtree.trainer.losses.loss import Loss, LossInputs

if TYPE_CHECKING:
    from torch import Tensor

MAX_RATIO = 20.0
"""The region does not bound a rare token's ratio. Past this one, which verl uses too, its gradient grows no more."""


def per_token(tokens: LossInputs) -> Tensor:
    logprobs = tokens.logprobs
    ratio = (logprobs.detach() - tokens.sampler_logprobs).clamp(max=math.log(MAX_RATIO)).exp()
    return -ratio * (logprobs - logprobs.detach()).exp() * tokens.advantages * ~is_clipped(tokens)


def is_clipped(tokens: LossInputs) -> Tensor:
    """Return which tokens are outside the region, and would be moved further out."""
    low, high = tokens.clip
    change = tokens.logprobs.detach().exp() - tokens.sampler_logprobs.exp()
    return ((tokens.advantages > 0) & (change > high)) | ((tokens.advantages < 0) & (change < -low))


DPPO = Loss(per_token, is_clipped, clip=(0.2, 0.2), scales_advantage=True, reads_shared_ratio=False)
