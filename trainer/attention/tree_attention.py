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
from clawtree.trainer.attention.scores import Scores, merge_sinks
from clawtree.trainer.attention.tiles import Tile, plan_tiles
from clawtree.trainer.forest.offload import to_device, to_host

BLOCK_TOKENS = 1024
"""The longest side of a tile whose scores are held whole."""


class TreeAttention:
    """The attention of one pass, which every layer of the model calls.

    `above` are the open passes that hold the ancestors of its `rows`. `depths` and `ends` are the whole forest's. With
    `keep`, it holds on to its keys and values for the passes below it, and with `on_host` in the host's memory.
    """

    def __init__(
        self,
        depths: np.ndarray,
        ends: np.ndarray,
        rows: np.ndarray,
        above: Sequence["TreeAttention"],
        keep: bool,
        kernels: Mapping[AttentionShape, type[Kernel]],
        on_host: bool = False,
    ) -> None:
        self._depths = depths
        self._ends = ends
        self._rows = rows
        self._above = list(above)
        self._keep = keep
        self._kernels = kernels
        self._on_host = on_host
        self._tiles: dict[tuple[AttentionShape, int | None], list[tuple[Tile, Kernel]]] = {}
        self._held: dict[int, list[Tensor]] = {}
        self._grads: dict[int, list[Tensor]] = {}

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        # Under autocast the rotary embedding leaves queries and keys in float32.
        query = query.to(value.dtype)
        key = key.to(value.dtype)
        if self._keep and layer not in self._held:
            self._held[layer] = self._stored([key, value])
        shape = AttentionShape.of(query, value, scores)
        if (shape, scores.window) not in self._tiles:
            self._tiles[shape, scores.window] = self._plan(self._kernels[shape], shape, scores.window)
        tiles = self._tiles[shape, scores.window]
        return _Attention.apply(query, key, value, scores.sinks, self, layer, scores.scale, tiles)

    def keys_and_values(self, layer: int, key: Tensor, value: Tensor) -> list[list[Tensor]]:
        """Return a layer's keys and values in each open pass, this one last."""
        return [*(source._fetched(source._held[layer], key.device) for source in self._above), [key, value]]

    def take_gradient_sums(self, layer: int, sources: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        """Return the running sums of the gradients of `keys_and_values`, in float32, to be added to."""
        sums = []
        for source, tensors in zip([*self._above, self], sources, strict=True):
            if layer in source._grads:
                sums.append(source._fetched(source._grads.pop(layer), tensors[0].device))
            else:
                sums.append([torch.zeros_like(tensor, dtype=torch.float32) for tensor in tensors])
        return sums

    def return_gradient_sums(self, layer: int, sums: Sequence[Sequence[Tensor]]) -> None:
        """Give the passes above their sums back. Nothing can add to this pass's own any more."""
        for source, own in zip(self._above, sums, strict=False):
            source._grads[layer] = source._stored(own)

    def _stored(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [to_host(tensor) if self._on_host else tensor.detach() for tensor in tensors]

    def _fetched(self, tensors: list[Tensor], device: torch.device) -> list[Tensor]:
        return [to_device(tensor, device) for tensor in tensors] if self._on_host else tensors

    def _plan(self, kernel: type[Kernel], shape: AttentionShape, window: int | None) -> list[tuple[Tile, Kernel]]:
        """Return the pass's tiles, each with the kernel that computes it."""
        if window is not None and self._depths[self._rows].max() < window:
            window = None
        sources = [*(source._rows for source in self._above), self._rows]
        if kernel is Flex:
            return list(plan_flex_tiles(sources, self._depths, self._ends, window, shape.device, shape.cap))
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
        plain = Plain(shape.cap)
        fast = plain if kernel is Plain else kernel()
        return [(tile, fast if tile.edge is None else plain) for tile in [*runs, *others]]


class _Attention(torch.autograd.Function):
    """One layer's attention, merged from its tiles. `lse` is each query's log-sum-exp over the keys so far."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        sinks: Tensor | None,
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
        if sinks is not None:
            output, lse = merge_sinks(output, lse, sinks)
        output = output.to(value.dtype)
        ctx.save_for_backward(query, key, value, sinks, output, lse)
        ctx.layout = tree, layer, scale, tiles
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, sinks, output, lse = ctx.saved_tensors
        tree, layer, scale, tiles = ctx.layout
        sources = tree.keys_and_values(layer, key, value)
        sums = tree.take_gradient_sums(layer, sources)
        query_grad = torch.zeros_like(query, dtype=torch.float32)
        for tile, kernel in tiles:
            at = np.s_[:, :, tile.queries]
            parts = kernel.backward(tile, scale, grads[0][at], query[at], *_keys_of(tile, sources), output[at], lse[at])
            for total, part in zip([query_grad[at], *_keys_of(tile, sums)], parts, strict=True):
                total += part
        tree.return_gradient_sums(layer, sums)
        key_grad, value_grad = sums[-1]
        sinks_grad = None
        if sinks is not None:
            weights = (sinks.float()[:, None] - lse).exp()
            sinks_grad = -(weights * (grads[0].float() * output).sum(-1)).sum((0, 2))
        dtype = value.dtype
        return query_grad.to(dtype), key_grad.to(dtype), value_grad.to(dtype), sinks_grad, None, None, None, None


def _keys_of(tile: Tile, sources: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
    key, value = sources[tile.source]
    return key[:, :, tile.keys], value[:, :, tile.keys]
