"""Attention on one tile. Tensors are [1, heads, tokens, size], with fewer heads for grouped keys and values.

`forward` also returns each query's log-sum-exp, by which tiles are merged. `backward` takes the merged output and
log-sum-exp, and returns that tile's share of the gradients.
"""

import functools
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from clawtree.trainer import torch_internals
from clawtree.trainer.attention.scores import Scores, capped
from clawtree.trainer.attention.tiles import Tile

Gradients = tuple[Tensor, Tensor, Tensor]
MASKED = -1e30
"""The score of a masked pair. It is finite, so that a query which sees nothing in a tile gets no weight there,
and no NaN."""


@dataclass(frozen=True)
class AttentionShape:
    """The properties of a layer that decide which kernels can serve it, and what they are compiled for."""

    query_heads: int
    key_heads: int
    key_size: int
    value_size: int
    scale: float
    dtype: torch.dtype
    device: torch.device
    cap: float | None = None

    @classmethod
    def of(cls, query: Tensor, value: Tensor, scores: Scores) -> "AttentionShape":
        return cls(
            query_heads=query.shape[1],
            key_heads=value.shape[1],
            key_size=query.shape[3],
            value_size=value.shape[3],
            scale=scores.scale,
            dtype=value.dtype,
            device=value.device,
            cap=scores.cap,
        )

    @property
    def fits_cuda_flash(self) -> bool:
        if self.device.type != "cuda" or self.dtype != torch.bfloat16 or self.key_size != self.value_size:
            return False
        sized = self.key_size % 8 == 0 and self.key_size <= 256
        return sized and torch.cuda.get_device_capability(self.device) >= (8, 0)


class Kernel(Protocol):
    """A way to compute the attention of one tile."""

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tile's output, and each query's log-sum-exp."""

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        """Return the tile's share of the gradients of the query, key and value.

        `tensors` are the output's gradient, the query, key and value, and the merged output and log-sum-exp.
        """


class CpuFlash:
    """PyTorch's flash attention for a CPU."""

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        return torch_internals.cpu_flash_attention(query, key, value, is_causal=bool(tile.runs), scale=scale)

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        return torch_internals.cpu_flash_attention_backward(
            *tensors, dropout_p=0.0, is_causal=bool(tile.runs), scale=scale
        )


class VarlenFlash:
    """FlashAttention for CUDA in bfloat16, by PyTorch's private operators. All the runs of a pass take one call.

    The public `varlen_attn` cannot run backward from a merged log-sum-exp.
    """

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = map(tokens_first, (query, key, value))
        output, lse, *_ = torch_internals.flash_attention_forward(
            query,
            key,
            value,
            *_lengths(tile, query, key),
            dropout_p=0.0,
            is_causal=bool(tile.runs),
            return_debug_mask=False,
            scale=scale,
        )
        return heads_first(output), lse[None]

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        grad, query, key, value, output = map(tokens_first, tensors[:5])
        lse = tensors[5][0].contiguous()
        query_grad, key_grad, value_grad = torch_internals.flash_attention_backward(
            grad, query, key, value, output, lse, *_lengths(tile, query, key), is_causal=bool(tile.runs), scale=scale
        )
        return heads_first(query_grad), heads_first(key_grad), heads_first(value_grad)


def tokens_first(tensor: Tensor) -> Tensor:
    """Convert [1, heads, tokens, size] to FlashAttention's [tokens, heads, size]."""
    return tensor[0].transpose(0, 1).contiguous()


def heads_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1)[None]


def _lengths(tile: Tile, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor, int, int]:
    """Return the bounds of the tile's query and key sequences, and the length of the longest of each."""
    queries, longest_query = _bounds(tile.runs or (0, len(query)), query.device)
    keys, longest_key = _bounds(tile.runs or (0, len(key)), query.device)
    return queries, keys, longest_query, longest_key


@functools.lru_cache(maxsize=4096)  # A copy to the device would make every layer wait for the one before.
def _bounds(bounds: tuple[int, ...], device: torch.device) -> tuple[Tensor, int]:
    longest = max(stop - start for start, stop in pairwise(bounds))
    return torch.tensor(bounds, dtype=torch.int32, device=device), longest


class Plain:
    """Attention by matrix products, which holds a tile's scores whole, in float32.

    It serves a sliding window's edge, and whatever FlashAttention cannot: CUDA in float32, GPUs before Ampere,
    capped scores, and values of another size than the keys.
    """

    def __init__(self, cap: float | None = None) -> None:
        self._cap = cap

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._scores(tile, scale, query, key)
        output = scores.softmax(-1) @ _grouped(value, key)
        return output.flatten(1, 2), scores.logsumexp(-1).flatten(1, 2)

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        scores = self._scores(tile, scale, tensors[1], tensors[2])
        grad, query, key, value, output, lse = (_grouped(tensor, tensors[2]) for tensor in tensors)
        weights = (scores - lse[..., None]).exp()
        score_grad = weights * (grad @ value.mT - (grad * output).sum(-1, keepdim=True)) * scale
        if self._cap:
            score_grad *= 1 - (scores / self._cap).clamp(min=-1).square()
        return (score_grad @ key).flatten(1, 2), (score_grad.mT @ query).sum(2), (weights.mT @ grad).sum(2)

    def _scores(self, tile: Tile, scale: float, query: Tensor, key: Tensor) -> Tensor:
        seen = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=query.device)
        if tile.runs:
            seen = seen.tril()
        elif tile.edge is not None:
            seen = seen.triu(tile.edge)
        return capped(_grouped(query, key) @ _grouped(key, key).mT * scale, self._cap).masked_fill_(~seen, MASKED)


def _grouped(tensor: Tensor, key: Tensor) -> Tensor:
    """Split a tensor's heads into one group for each key head, in float32."""
    return tensor.float().unflatten(1, (key.shape[1], -1))
