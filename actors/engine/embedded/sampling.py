"""From a step's logits to its sampled tokens. Every tensor has one row per sequence."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor


def logprobs_of(logits: Tensor, temperatures: Tensor, masks: Mapping[int, np.ndarray]) -> Tensor:
    """Return the distributions to sample from. `masks` has the allowed tokens of the constrained rows.

    A greedy row, whose temperature is 0, gets its distribution at temperature 1.
    """
    temperatures = temperatures.to(logits.device)[:, None]
    scaled = logits.float() / temperatures.masked_fill(temperatures == 0, 1)
    if masks:
        rows = list(masks)
        allowed = torch.from_numpy(np.stack(list(masks.values()))).to(logits.device)
        scaled[rows] = scaled[rows].where(allowed, -math.inf)
    return scaled.log_softmax(-1)


def truncated(logprobs: Tensor, top_k: int, top_p: float) -> Tensor:
    """Return one row's distribution, cut to its `top_k` likeliest tokens and then to the nucleus of mass `top_p`."""
    values, tokens = logprobs.sort(descending=True, stable=True)
    if top_k:
        values[top_k:] = -math.inf
    if top_p < 1:
        probabilities = values.softmax(-1)
        mass_before = probabilities.cumsum(-1) - probabilities
        values[mass_before >= top_p] = -math.inf
    return torch.empty_like(logprobs).scatter_(0, tokens, values.log_softmax(-1))


def draw_tokens(logprobs: Tensor, greedy: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Sample each row by inverting its distribution at a uniform draw. Return tokens and log-probabilities."""
    draws = draws.to(logprobs.device)[:, None]
    # On a CPU, `exp` is ten times as slow as `softmax` where it underflows.
    cumulative = logprobs.softmax(-1).cumsum(-1, dtype=torch.float64)
    if not cumulative[:, -1].isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True).clamp(max=logprobs.shape[1] - 1)
    if greedy.any():
        tokens = torch.where(greedy.to(logprobs.device)[:, None], logprobs.argmax(-1, keepdim=True), tokens)
    return tokens[:, 0], logprobs.gather(1, tokens)[:, 0]


def likeliest(logprobs: Tensor, count: int) -> list[tuple[int, float]]:
    """Return one row's likeliest tokens with their log-probabilities, leaving out those that a mask forbids."""
    values, tokens = logprobs.topk(count)
    return [(token, value) for token, value in zip(tokens.tolist(), values.tolist(), strict=True) if value > -math.inf]
