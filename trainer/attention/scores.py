"""How a layer turns queries and keys into attention weights, and the dense attention that defines it."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scores:
    """The options of one layer's attention."""

    scale: float
    window: int | None = None
    cap: float | None = None
    """A soft bound on the scores, as in Gemma 2."""
    sinks: Tensor | None = None
    """Attention sinks, as in gpt-oss: each head's score for one more key, whose value is 0."""


def capped(scores: Tensor, cap: float | None) -> Tensor:
    return (scores / cap).tanh() * cap if cap else scores


def merge_sinks(output: Tensor, lse: Tensor, sinks: Tensor) -> tuple[Tensor, Tensor]:
    """Return an attention's output and log-sum-exp, both [1, heads, tokens, ...], with the sinks among its keys."""
    sinks = sinks.float()[:, None]
    return output * (lse - sinks).sigmoid()[..., None], torch.logaddexp(lse, sinks)


def dense_attention(query: Tensor, key: Tensor, value: Tensor, seen: Tensor, scores: Scores) -> Tensor:
    """Return attention in float32 under the [queries, keys] mask `seen`, which includes any window."""
    key, value = (each.float().repeat_interleave(query.shape[1] // each.shape[1], dim=1) for each in (key, value))
    logits = capped(query.float() @ key.mT * scores.scale, scores.cap).masked_fill(~seen, -torch.inf)
    if scores.sinks is not None:
        logits = torch.cat([logits, scores.sinks.float()[:, None, None].expand(*logits.shape[:3], 1)], dim=-1)
    return logits.softmax(-1)[..., : key.shape[2]] @ value
