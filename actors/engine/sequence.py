"""A request inside the engine, and attention for a row packed from many of them."""

import random
from collections.abc import Sequence as Many
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.tokens import Floats, Ints, floats, ints


@dataclass(eq=False)
class Sequence:
    request: SampleRequest
    future: Future[Sample]
    tokens: Ints
    """The prompt, then what has been sampled."""
    draws: random.Random
    logprobs: Floats = field(default_factory=floats)
    versions: Ints = field(default_factory=ints)
    memory: Tensor = field(default_factory=lambda: torch.empty(0))
    """Keys and values, [layers, 2, heads, capacity, size], of the first `computed` tokens."""
    cache: Any = None
    """transformers' own, in place of `memory`, for a model that cannot be packed."""
    experts: list[bytes] = field(default_factory=list)
    """A mixture of experts' choices for the same tokens."""
    computed: int = 0
    cached_tokens: int = 0

    @property
    def capacity(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens

    def release(self) -> None:
        self.memory, self.cache, self.experts, self.computed = torch.empty(0), None, [], 0


class PackedAttention:
    """The row holds the next `count` tokens of each sequence in turn. Each attends to its own memory."""

    def __init__(self, parts: Many[tuple[Sequence, int]]) -> None:
        self._parts = parts

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        counts = [count for _, count in self._parts]
        pairs = torch.cat([key, value]).split(counts, dim=2)
        outputs = []
        for (sequence, count), queries, pair in zip(self._parts, query.split(counts, dim=2), pairs, strict=True):
            start, stop = sequence.computed, sequence.computed + count
            first = max(start + 1 - window, 0) if window else 0
            memory = sequence.memory[layer]
            memory[:, :, start:stop] = pair
            keys, values = memory[:, :, first:stop].chunk(2)
            if count == 1:  # The heads that share a key head pose as its queries, so that it is read once.
                grouped = queries.reshape(1, keys.shape[1], -1, keys.shape[3])
                outputs.append(scaled_dot_product_attention(grouped, keys, values, scale=scale).reshape(queries.shape))
            else:
                index = torch.arange(first, stop, device=query.device)
                distance = index[-count:, None] - index
                mask = (distance >= 0) & (distance < (window or stop))
                outputs.append(_masked_attention(queries, keys, values, mask, scale))
        return torch.cat(outputs, dim=2)


def _masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    if query.is_cuda:  # With a mask, CUDA's memory-efficient kernel needs equal head counts.
        key, value = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1) for tensor in (key, value))
    return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=not query.is_cuda)
