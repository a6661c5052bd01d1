"""Attention for one pass over a forest: each token sees its ancestors, in this pass and in the open ones.

Autograd never links two passes. A pass keeps its keys and values detached, its descendants add up their gradients
beside them, and its own backward run starts from those sums.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clawtree.trainer.attention.flex import Flex, plan_flex_tiles
from clawtree.trainer.attention.kernels import MASKED, AttentionShape, Kernel, Plain, VarlenFlash
from clawtree.trainer.attention.tiles import Tile, plan_tiles

BLOCK_TOKENS = 1024
"""The longest side of a tile whose scores are held whole."""


class TreeAttention:
    """The attention of one pass, which every layer of the model calls.

    `above` are the open passes that hold the ancestors of its `rows`. `depths` and `ends` are the whole forest's. With
    `keep`, it holds on to its keys and values for the passes below it.
    """

    def __init__(
        self,
        depths: np.ndarray,
        ends: np.ndarray,
        rows: np.ndarray,
        above: Sequence["TreeAttention"],
        keep: bool,
        kernels: Mapping[AttentionShape, type[Kernel]],
    ) -> None:
        self._depths = depths
        self._ends = ends
        self._rows = rows
        self._above = list(above)
        self._keep = keep
        self._kernels = kernels
        self._tiles: dict[tuple[type[Kernel], int | None], list[tuple[Tile, Kernel]]] = {}
        self._held: dict[int, tuple[Tensor, Tensor]] = {}
        self._grads: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        # Under autocast the rotary embedding leaves queries and keys in float32.
        query = query.to(value.dtype)
        key = key.to(value.dtype)
        if self._keep and layer not in self._held:
            self._held[layer] = key.detach(), value.detach()
        kernel = self._kernels[AttentionShape.of(query, value, scale)]
        if (kernel, window) not in self._tiles:
            self._tiles[kernel, window] = self._plan(kernel, window, query.device)
        return _Attention.apply(query, key, value, self, layer, scale, self._tiles[kernel, window])

    def keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return a layer's keys and values in each open pass, this one last."""
        return [*(source._held[layer] for source in self._above), (key, value)]

    def gradient_sums(self, layer: int, key: Tensor, value: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the running sums of the gradients of `keys_and_values`, in float32.

        This pass hands its own over and forgets them, as nothing can add to them any more.
        """
        for source, (source_key, source_value) in zip(
            [*self._above, self], self.keys_and_values(layer, key, value), strict=True
        ):
            if layer not in source._grads:
                source._grads[layer] = (
                    torch.zeros_like(source_key, dtype=torch.float32),
                    torch.zeros_like(source_value, dtype=torch.float32),
                )
        return [*(source._grads[layer] for source in self._above), self._grads.pop(layer)]

    def _plan(self, kernel: type[Kernel], window: int | None, device: torch.device) -> list[tuple[Tile, Kernel]]:
        """Return the pass's tiles, each with the kernel that computes it."""
        if window is not None and self._depths[self._rows].max() < window:
            window = None
        sources = [*(source._rows for source in self._above), self._rows]
        if kernel is Flex:
            return list(plan_flex_tiles(sources, self._depths, self._ends, window, device))
        block = None
        if window or kernel is Plain:
            block = min(window or BLOCK_TOKENS, BLOCK_TOKENS)
        own, *others = plan_tiles(sources, self._depths, self._ends, window, block)
        runs = [own]
        if kernel is not VarlenFlash:  # The others take one run at a time.
            runs = [
                Tile(slice(start, stop), own.source, slice(start, stop), runs=(0, stop - start))
                for start, stop in pairwise(own.runs)
            ]
        return [(tile, kernel() if tile.edge is None else Plain()) for tile in [*runs, *others]]


class _Attention(torch.autograd.Function):
    """One layer's attention, merged from its tiles. `lse` is each query's log-sum-exp over the keys so far."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        tree: TreeAttention,
        layer: int,
        scale: float,
        tiles: list[tuple[Tile, Kernel]],
    ) -> Tensor:
        _, heads, tokens, _ = query.shape
        output = query.new_zeros(1, tokens, heads, value.shape[3], dtype=torch.float32).transpose(1, 2)
        lse = query.new_full((1, heads, tokens), MASKED, dtype=torch.float32)
        sources = tree.keys_and_values(layer, key, value)
        with torch.autocast(query.device.type, enabled=False):
            for tile, kernel in tiles:
                at = np.s_[:, :, tile.queries]
                part, part_lse = kernel.forward(tile, scale, query[at], *_keys_of(tile, sources))
                if not tile.runs:
                    output[at].lerp_(part.float(), (part_lse - lse[at]).sigmoid()[..., None])
                    lse[at] = torch.logaddexp(lse[at], part_lse)
                else:
                    output[at] = part
                    lse[at] = part_lse
        output = output.to(value.dtype)
        ctx.save_for_backward(query, key, value, output, lse)
        ctx.layout = tree, layer, scale, tiles
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, lse = ctx.saved_tensors
        tree, layer, scale, tiles = ctx.layout
        sources = tree.keys_and_values(layer, key, value)
        sums = tree.gradient_sums(layer, key, value)
        query_grad = torch.zeros_like(query, dtype=torch.float32)
        for tile, kernel in tiles:
            at = np.s_[:, :, tile.queries]
            parts = kernel.backward(tile, scale, grads[0][at], query[at], *_keys_of(tile, sources), output[at], lse[at])
            for total, part in zip([query_grad[at], *_keys_of(tile, sums)], parts, strict=True):
                total += part
        key_grad, value_grad = sums[-1]
        dtype = value.dtype
        return query_grad.to(dtype), key_grad.to(dtype), value_grad.to(dtype), None, None, None, None


def _keys_of(tile: Tile, sources: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    key, value = sources[tile.source]
    return key[:, :, tile.keys], value[:, :, tile.keys]
