"""Attention over a packed forest: each token sees its ancestors and itself.

The row is cut into blocks of queries. In depth-first order, whatever a block sees outside itself is an ancestor
of its first token, so a block's keys are one path plus the block, and no mask ever spans the forest.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from clawtree.trainer.forest import Forest

BLOCK_TOKENS = 256


class TreeAttention:
    def __init__(self, forest: Forest, device: torch.device, block_tokens: int = BLOCK_TOKENS) -> None:
        self._end = forest.subtree_end.to(device)
        self._depths = forest.depths.to(device)
        self._blocks = []
        ancestors = torch.empty(0, dtype=torch.long)
        for start in range(0, len(forest.tokens), block_tokens):
            stop = min(start + block_tokens, len(forest.tokens))
            ancestors = torch.cat([ancestors[forest.subtree_end[ancestors] > start], torch.arange(start, stop)])
            self._blocks.append((slice(start, stop), ancestors.to(device)))

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        # Under autocast the rotary embedding leaves queries and keys in float32.
        return _BlockAttention.apply(query.to(value.dtype), key.to(value.dtype), value, self, scale, window)

    def blocks(self, window: int | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield each block's query rows, key rows and [queries, keys] mask."""
        for rows, keys in self._blocks:
            queries = torch.arange(rows.start, rows.stop, device=keys.device)[:, None]
            mask = (keys <= queries) & (queries < self._end[keys])
            if window is not None:
                mask &= self._depths[queries] - self._depths[keys] < window
            yield rows, keys, mask


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Tensors are [1, heads, tokens, size], with fewer heads for keys and values where they are grouped."""
    if query.is_cuda:  # With a mask, CUDA's memory-efficient kernel needs equal head counts.
        key, value = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], dim=1) for tensor in (key, value))
    return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=not query.is_cuda)


class _BlockAttention(torch.autograd.Function):
    """Recomputes each block in the backward pass. Autograd would keep a copy of a whole path's keys per block."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, tree: TreeAttention, scale: float, window: int | None
    ) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.layout = tree, scale, window
        outputs = [
            masked_attention(query[:, :, rows], key[:, :, keys], value[:, :, keys], mask, scale)
            for rows, keys, mask in tree.blocks(window)
        ]
        return torch.cat(outputs, dim=2)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        tree, scale, window = ctx.layout
        query_grad = torch.empty_like(query)
        key_grad, value_grad = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (key, value))
        for rows, keys, mask in tree.blocks(window):
            q, k, v = (
                part.detach().requires_grad_() for part in (query[:, :, rows], key[:, :, keys], value[:, :, keys])
            )
            with torch.enable_grad():
                output = masked_attention(q, k, v, mask, scale)
            query_grad[:, :, rows], k_grad, v_grad = torch.autograd.grad(output, (q, k, v), grads[0][:, :, rows])
            key_grad.index_add_(2, keys, k_grad.float())
            value_grad.index_add_(2, keys, v_grad.float())
        return query_grad, key_grad.to(key.dtype), value_grad.to(value.dtype), None, None, None
