"""Attention for a row that holds the next tokens of many sequences."""

from collections import defaultdict
from collections.abc import Sequence as Many

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from clawtree.actors.engine.memory import Span
from clawtree.actors.engine.sequence import Sequence


class PackedAttention:
    """The row holds the next `count` tokens of each sequence in turn.

    Each attends to its own memory. All the tokens behind one span attend to it together, and the parts are merged by
    their log-sum-exp. Only a model on a CPU, with no sliding window, may have spans.
    """

    def __init__(self, parts: Many[tuple[Sequence, int]]) -> None:
        self._counts = [count for _, count in parts]
        self._parts = [_OwnPart(sequence, count) for sequence, count in parts]
        readers, row = defaultdict[Span, list[int]](list), 0
        for sequence, count in parts:
            for span in sequence.memory.spans:
                readers[span] += range(row, row + count)
            row += count
        self._readers = {span: torch.tensor(rows) for span, rows in readers.items()}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        queries, pairs = (tensor.split(self._counts, dim=2) for tensor in (query, torch.cat([key, value])))
        results = [
            part.attend(layer, own_query, pair, scale, window)
            for part, own_query, pair in zip(self._parts, queries, pairs, strict=True)
        ]
        output = torch.cat([output for output, _ in results], dim=2)
        if not self._readers:
            return output
        output, lse = output.float(), torch.cat([lse.reshape(1, query.shape[1], -1) for _, lse in results], dim=2)
        for span, rows in self._readers.items():
            keys, values = span.block.pairs[layer, :, :, : span.length].chunk(2)
            part, part_lse = _attend(query[:, :, rows], keys, values, None, scale)
            so_far = lse[:, :, rows]
            part_lse = part_lse.reshape(so_far.shape)
            output[:, :, rows] = output[:, :, rows].lerp_(part.float(), (part_lse - so_far).sigmoid()[..., None])
            lse[:, :, rows] = torch.logaddexp(so_far, part_lse)
        return output.to(value.dtype)


class _OwnPart:
    """One sequence's own memory during one step. All layers' views are made at once, which is far quicker."""

    def __init__(self, sequence: Sequence, count: int) -> None:
        own = sequence.memory.own
        self._count = count
        self._stop = sequence.computed - sequence.memory.shared_tokens + count
        self._new = own[:, :, :, self._stop - count : self._stop].unbind()
        self._keys, self._values = (half.unbind() for half in own[:, :, :, : self._stop].chunk(2, dim=1))
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, layer: int, query: Tensor, pair: Tensor, scale: float, window: int | None
    ) -> tuple[Tensor, Tensor]:
        self._new[layer].copy_(pair)
        keys, values = self._keys[layer], self._values[layer]
        first = max(self._stop - self._count + 1 - window, 0) if window else 0
        if first:
            keys, values = keys[:, :, first:], values[:, :, first:]
        if self._count > 1 and window not in self._masks:
            index = torch.arange(first, self._stop, device=query.device)
            distance = index[-self._count :, None] - index
            hidden = (distance < 0) | (distance >= (window or self._stop))
            self._masks[window] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return _attend(query, keys, values, self._masks.get(window), scale)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """The output, and on a CPU the log-sum-exp of each head's queries, in that order."""
    shape, key_heads = query.shape, key.shape[1]
    if mask is None:  # The heads that share a key head pose as its queries, so that it is read once.
        query = query.reshape(1, key_heads, -1, shape[3])
    if query.is_cpu:
        output, lse = torch._scaled_dot_product_flash_attention_for_cpu(query, key, value, attn_mask=mask, scale=scale)
        return output.reshape(shape), lse
    if mask is not None:  # With a mask, CUDA's memory-efficient kernel needs equal head counts.
        key, value = (tensor.repeat_interleave(shape[1] // key_heads, dim=1) for tensor in (key, value))
    return scaled_dot_product_attention(query, key, value, mask, scale=scale).reshape(shape), query.new_empty(0)
