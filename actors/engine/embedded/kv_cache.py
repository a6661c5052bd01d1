"""The KV cache: one tensor per layer holds all sequences, so that one kernel call can attend for them all."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

import torch
from torch import Tensor

from clawtree.trainer.attention.kernels import AttentionShape

FREE_AFTER_COMPACTION = 1 / 8
"""Compaction copies the whole cache, so it waits until it would leave this share free."""


@dataclass(eq=False)
class Extent:
    """Consecutive slots of the cache, one for each token. Compaction changes `start`."""

    start: int = 0
    length: int = 0


class KVCache:
    """A first-fit allocator. Each call is told which extents are `live`, and all other slots count as free.

    On a CPU, a slot takes no memory until it is written. Latent attention is cached as whole keys and values, which
    takes far more memory than in vLLM.
    """

    def __init__(self, shapes: Mapping[int, AttentionShape], slots: int, device: torch.device) -> None:
        """`shapes` has an entry for each of the model's layers that attends."""
        self.places = {layer: place for place, layer in enumerate(shapes)}
        """Where each of those is found in `shapes` and `layers`."""
        self.shapes = [_padded(shape) for shape in shapes.values()]
        """Each layer's shape. Where keys and values differ in size, the smaller are padded with zeros."""
        self.device = device
        self._slots = slots
        self._allocated = slots
        """More than the budget, after a request that was larger than it."""
        self.layers = [self._empty_layer(shape, slots) for shape in self.shapes]
        """Keys and values, each [2, heads, slots, size]."""

    def has_room(self, length: int, live: Collection[Extent]) -> bool:
        """Return whether `length` more slots fit, without a compaction that another would soon follow."""
        needed = length + sum(extent.length for extent in live)
        if needed <= self._slots * (1 - FREE_AFTER_COMPACTION):
            return True
        return needed <= self._slots and self._first_gap(length, live) is not None

    def allocate(self, length: int, live: Collection[Extent], copied: Extent) -> Extent:
        """Return a new extent that begins with a copy of `copied`, which need not be live any more.

        The cache outgrows its budget where it must.
        """
        start = self._first_gap(length, live)
        if start is None:
            return Extent(self._compact(length, live, copied), length)
        if copied.length and copied.start != start:
            for layer in self.layers:
                # The clone is for a source that has been evicted, and may overlap its copy.
                layer.narrow(2, start, copied.length).copy_(layer.narrow(2, copied.start, copied.length).clone())
        return Extent(start, length)

    def _first_gap(self, length: int, live: Collection[Extent]) -> int | None:
        start = 0
        for extent in sorted(live, key=attrgetter("start")):
            if extent.start - start >= length:
                return start
            start = extent.start + extent.length
        return start if start + length <= self._allocated else None

    def _compact(self, length: int, live: Collection[Extent], copied: Extent) -> int:
        """Move the live extents to the front, and `copied` behind them. Return where that then starts."""
        moved = [*live, copied]
        sources = torch.cat([torch.arange(extent.start, extent.start + extent.length) for extent in moved])
        sources = sources.to(self.device)
        used = 0
        for extent in live:
            extent.start = used
            used += extent.length
        self._allocated = max(self._slots, used + length)
        for index, layer in enumerate(self.layers):  # One at a time, which takes little more memory than the cache.
            self.layers[index] = self._empty_layer(self.shapes[index], self._allocated)
            self.layers[index][:, :, : len(sources)] = layer[:, :, sources]
        return used

    def _empty_layer(self, shape: AttentionShape, slots: int) -> Tensor:
        return torch.empty(2, shape.key_heads, slots, shape.key_size, dtype=shape.dtype, device=shape.device)


def _padded(shape: AttentionShape) -> AttentionShape:
    size = max(shape.key_size, shape.value_size)
    return replace(shape, key_size=size, value_size=size)
