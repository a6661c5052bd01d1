"""The forest's attention on FlexAttention, which needs only PyTorch's public interfaces.

A pass is cut into a grid of tiles, and each tile is padded to one fixed size. So the kernel is compiled once,
whatever the sizes of the passes, and the test at start runs the very code that training does. A block mask makes the
kernel skip the padding, and every block in which no query descends from a key.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from clawtree.trainer.attention.kernels import MASKED, Gradients
from clawtree.trainer.attention.scores import capped
from clawtree.trainer.attention.tiles import Tile

TILE_QUERIES = 4096
TILE_KEYS = 16384
BLOCK = 128
MIN_HEAD_SIZE = 16
"""Triton multiplies no narrower matrices."""


@functools.cache
def compiled_attention() -> Callable[..., Any]:
    # With `fullgraph`, too many compilations are an error. Without, PyTorch would go on to hold all scores at once.
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


class Flex:
    """The kernel of one tile, with that tile's mask.

    It needs Triton and a C compiler, and runs the tile forward once more in the backward run.
    """

    def __init__(self, mask: BlockMask, cap: float | None = None) -> None:
        self.mask = mask
        self._score_mod = _capping(cap) if cap else None

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        output, lse = self._attend(scale, *_padded_inputs(query, key, value))
        count = query.shape[2]
        return output[:, :, :count], lse[:, :, :count].clamp(min=MASKED)

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        """Run the tile forward again, and then backward through its output and its weight in the merge."""
        grad, query, key, value, merged, merged_lse = tensors
        count = query.shape[2]
        inputs = [tensor.requires_grad_() for tensor in _padded_inputs(query, key, value)]
        with torch.enable_grad(), torch.autocast(query.device.type, enabled=False):
            output, lse = self._attend(scale, *inputs)
        weight = (lse.detach()[:, :, :count] - merged_lse).exp()
        output_grad = (grad * weight[..., None]).to(output.dtype)
        lse_grad = (output_grad * (output.detach()[:, :, :count].float() - merged)).sum(-1)
        grads = [_padded(output_grad, TILE_QUERIES), _padded(lse_grad, TILE_QUERIES)]
        query_grad, key_grad, value_grad = torch.autograd.grad([output, lse], inputs, grads)
        return query_grad[:, :, :count], key_grad[:, :, : key.shape[2]], value_grad[:, :, : key.shape[2]]

    def _attend(self, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        output, auxiliary = compiled_attention()(
            query,
            key,
            value,
            self._score_mod,
            block_mask=self.mask,
            scale=scale,
            enable_gqa=True,
            return_aux=AuxRequest(lse=True),
        )
        return output, auxiliary.lse


@functools.cache
def _capping(cap: float) -> Callable[..., Tensor]:
    return lambda score, batch, head, query, key: capped(score, cap)


def _padded_inputs(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    return [_padded(query, TILE_QUERIES), _padded(key, TILE_KEYS), _padded(value, TILE_KEYS)]


def _padded(tensor: Tensor, tokens: int) -> Tensor:
    """Pad a tensor to `tokens`. The result is always new and contiguous, since other strides would compile again."""
    padded = tensor.new_zeros(*tensor.shape[:2], tokens, *tensor.shape[3:])
    padded[:, :, : tensor.shape[2]] = tensor.detach()
    return padded


def plan_flex_tiles(
    sources: Sequence[np.ndarray],
    depths: np.ndarray,
    ends: np.ndarray,
    window: int | None,
    device: torch.device,
    cap: float | None = None,
) -> Iterator[tuple[Tile, Flex]]:
    """Yield the tiles in which a query sees a key.

    `sources` are the rows of the open passes, the last being the one that queries.
    """
    for queries in _slices(len(sources[-1]), TILE_QUERIES):
        rows = sources[-1][queries]
        for source, source_rows in enumerate(sources):
            for keys in _slices(len(source_rows), TILE_KEYS):
                if mask := _block_mask(rows, source_rows[keys], depths, ends, window, device):
                    yield Tile(queries, source, keys), Flex(mask, cap)


def _slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _block_mask(
    rows: np.ndarray,
    key_rows: np.ndarray,
    depths: np.ndarray,
    ends: np.ndarray,
    window: int | None,
    device: torch.device,
) -> BlockMask | None:
    """Return a tile's mask, or `None` if no query sees any of its keys.

    Key j is seen by the queries from `first[j]` up to `stop[j]` whose depth is below `reach[j]`.
    """
    key_padding = (0, TILE_KEYS - len(key_rows))
    first = np.pad(np.searchsorted(rows, key_rows), key_padding)
    stop = np.pad(np.searchsorted(rows, ends[key_rows]), key_padding)
    reach = np.pad(depths[key_rows] + (window or len(depths)), key_padding)
    depth = np.pad(depths[rows], (0, TILE_QUERIES - len(rows)), mode="edge")

    # [blocks of queries, keys]
    starts = np.arange(0, TILE_QUERIES, BLOCK)[:, None]
    block_depths = depth.reshape(-1, BLOCK)
    seen_by_some = np.maximum(first, starts) < np.minimum(stop, starts + BLOCK)
    seen_by_some &= block_depths.min(1, keepdims=True) < reach
    seen_by_all = (first <= starts) & (starts + BLOCK <= stop) & (block_depths.max(1, keepdims=True) < reach)
    if not seen_by_some.any():
        return None
    full = seen_by_all.reshape(len(starts), -1, BLOCK).all(2)
    partial = seen_by_some.reshape(len(starts), -1, BLOCK).any(2) & ~full
    return BlockMask.from_kv_blocks(
        *_listed(partial, device),
        *_listed(full, device),
        BLOCK_SIZE=BLOCK,
        mask_mod=_mask_function(*(_int32(values, device) for values in (first, stop, reach, depth))),
    )


def _mask_function(first: Tensor, stop: Tensor, reach: Tensor, depth: Tensor) -> Callable[..., Tensor]:
    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (first[key] <= query) & (query < stop[key]) & (depth[query] < reach[key])

    return sees


def _listed(blocks: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the number of true blocks in each row, and the row's columns with the true ones first."""
    blocks = blocks[None, None]
    return _int32(blocks.sum(-1), device), _int32(np.argsort(~blocks, kind="stable"), device)


def _int32(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)
