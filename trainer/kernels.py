"""Attention on one tile. Tensors are [1, heads, tokens, size], with fewer heads for grouped keys and values.

`forward` also returns each query's log-sum-exp, by which tiles are merged. `backward` takes the merged output and
log-sum-exp, and returns that tile's share of the gradients.
"""

import functools
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.attention.varlen import AuxRequest, varlen_attn

from clawtree.trainer.tiles import Tile

Gradients = tuple[Tensor, Tensor, Tensor]
MASKED = -1e30
"""Finite, so that a query which sees nothing in a tile gets no weight there, and no NaN."""


class Kernel(Protocol):
    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]: ...

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        """`tensors` are the output's gradient, the query, key, value, output and log-sum-exp."""


class CpuFlash:
    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return attention(query, key, value, 0.0, bool(tile.runs), scale=scale)

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        return attention(*tensors, 0.0, bool(tile.runs), scale=scale)


class VarlenFlash:
    """For CUDA in bfloat16. All the runs of a pass take one call."""

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        query, key, value = map(_tokens_first, (query, key, value))
        output, lse = varlen_attn(
            *(query, key, value, *_lengths(tile, query, key)),
            return_aux=AuxRequest(lse=True),
            scale=scale,
            window_size=(-1, 0 if tile.runs else -1),
            enable_gqa=True,
        )
        return _heads_first(output), lse[None]

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        grad, query, key, value, output = map(_tokens_first, tensors[:5])
        no_dropout_state = torch.zeros(2, dtype=torch.uint64, device=query.device)
        query_grad, key_grad, value_grad = torch.ops.torch_attn._varlen_attn_backward(
            *(grad, query, key, value, output, tensors[5][0].contiguous(), *_lengths(tile, query, key)),
            *(bool(tile.runs), no_dropout_state, scale, [-1, 0 if tile.runs else -1]),
        )
        return _heads_first(query_grad), _heads_first(key_grad), _heads_first(value_grad)


def _tokens_first(tensor: Tensor) -> Tensor:
    return tensor[0].transpose(0, 1).contiguous()


def _heads_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1)[None]


def _lengths(tile: Tile, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor, int, int]:
    queries, longest_query = _bounds(tile.runs or (0, len(query)), query.device)
    keys, longest_key = _bounds(tile.runs or (0, len(key)), query.device)
    return queries, keys, longest_query, longest_key


@functools.lru_cache(maxsize=4096)  # A copy to the device would make every layer wait for the one before.
def _bounds(bounds: tuple[int, ...], device: torch.device) -> tuple[Tensor, int]:
    return torch.tensor(bounds, dtype=torch.int32, device=device), max(b - a for a, b in pairwise(bounds))


class Plain:
    """Holds the tile's scores whole, in float32. For a window's edge, and for CUDA in float32."""

    def forward(self, tile: Tile, scale: float, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        scores = self._scores(tile, scale, query, key)
        output = scores.softmax(-1) @ _grouped(value, key)
        return output.flatten(1, 2), scores.logsumexp(-1).flatten(1, 2)

    def backward(self, tile: Tile, scale: float, *tensors: Tensor) -> Gradients:
        weights = self._scores(tile, scale, tensors[1], tensors[2])
        grad, query, key, value, output, lse = (_grouped(tensor, tensors[2]) for tensor in tensors)
        weights = (weights - lse[..., None]).exp()
        score_grad = weights * (grad @ value.mT - (grad * output).sum(-1, keepdim=True)) * scale
        return (score_grad @ key).flatten(1, 2), (score_grad.mT @ query).sum(2), (weights.mT @ grad).sum(2)

    def _scores(self, tile: Tile, scale: float, query: Tensor, key: Tensor) -> Tensor:
        seen = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=query.device)
        seen = seen.tril() if tile.runs else seen if tile.edge is None else seen.triu(tile.edge)
        return (_grouped(query, key) @ _grouped(key, key).mT * scale).masked_fill_(~seen, MASKED)


def _grouped(tensor: Tensor, key: Tensor) -> Tensor:
    return tensor.float().unflatten(1, (key.shape[1], -1))


def best_kernel(query: Tensor, value: Tensor) -> Kernel:
    if query.shape[3] != value.shape[3]:
        return Plain()
    if not query.is_cuda:
        return CpuFlash()
    fits = query.dtype == torch.bfloat16 and query.shape[3] % 8 == 0 and query.shape[3] <= 256
    return VarlenFlash() if fits and torch.cuda.get_device_capability(query.device) >= (8, 0) else Plain()
