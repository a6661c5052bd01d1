"""Attention of consecutive segments of queries, each to its own slots of the KV cache.

These kernels are all that differs between a CPU and a GPU in the embedded engine. FlashAttention's operator is
private to PyTorch, so each kernel is compared with a dense attention before its first use. One that differs is logged,
and the next is taken.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from clawtree.actors.engine.embedded.kernels.sparse_attention import SparseAttention
from clawtree.trainer.attention.kernel_choice import first_correct, random_inputs, worst_error
from clawtree.trainer.attention.kernels import AttentionShape, heads_first, tokens_first
from clawtree.trainer.attention.scores import Scores, capped
from clawtree.trainer.torch_internals import cpu_flash_attention, flash_attention_forward

SPARSE_KEYS = 256
"""The most keys of a decoding sequence that `CpuSegments` gives to its sparse products."""
MASKED_QUERIES = 64
"""`CpuSegments` attends under a mask for at most this many queries. For more, two calls without one cost less."""
PIECE_QUERIES = 64
BATCH_KEYS = 1 << 16
"""`PaddedSegments` copies at most this many keys at a time, unless one segment has more."""


class Segment(NamedTuple):
    """A number of consecutive queries, and the `keys` slots of the KV cache from `start` on that they attend to."""

    queries: int
    start: int
    keys: int


class SegmentKernel(Protocol):
    """The attention of a fixed list of segments, called once for each layer."""

    def __init__(self, segments: Sequence[Segment], causal: bool, device: torch.device) -> None:
        """Prepare one step's calls. With `causal`, a segment's queries belong to its last keys."""

    def __call__(self, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        """Return the output and the log-sum-exp. `query` is [1, heads, tokens, size], and `cached` a cache layer."""


class FlashSegments:
    """One call of CUDA's variable-length FlashAttention, which reads the cache in place."""

    def __init__(self, segments: Sequence[Segment], causal: bool, device: torch.device) -> None:
        queries, starts, keys = zip(*segments, strict=True)
        self._causal = causal
        self._query_bounds = torch.tensor([0, *accumulate(queries)], dtype=torch.int32, device=device)
        # Given `seqused_k`, the kernel takes the keys' bounds only as starts, so they need not ascend.
        self._starts = torch.tensor([*starts, starts[-1] + keys[-1]], dtype=torch.int32, device=device)
        self._lengths = torch.tensor(keys, dtype=torch.int32, device=device)
        self._most_queries = max(queries)
        self._most_keys = max(keys)

    def __call__(self, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        window = scores.window
        keys, values = cached.transpose(1, 2)
        output, lse, *_ = flash_attention_forward(
            tokens_first(query),
            keys,
            values,
            self._query_bounds,
            self._starts,
            self._most_queries,
            self._most_keys,
            dropout_p=0.0,
            is_causal=self._causal,
            return_debug_mask=False,
            scale=scores.scale,
            window_size_left=window - 1 if window else -1,
            window_size_right=0 if window else -1,
            seqused_k=self._lengths,
        )
        return heads_first(output), lse[None]


class CpuSegments:
    """One call of PyTorch's CPU flash kernel for each segment, since it has no variable-length form.

    For a decoding sequence with few keys, the call would cost more than its work, so those share two sparse products.
    """

    def __init__(self, segments: Sequence[Segment], causal: bool, device: torch.device) -> None:
        self._pieces = list(zip(segments, accumulate((each.queries for each in segments), initial=0), strict=False))
        self._causal = causal
        self._masks: dict[tuple[Segment, int | None], Tensor] = {}
        self._short = [piece for piece in self._pieces if piece[0].queries == 1 and piece[0].keys <= SPARSE_KEYS]
        self._long = [piece for piece in self._pieces if piece not in self._short]
        self._short_rows = torch.tensor([row for _, row in self._short], dtype=torch.long)
        self._sparse: dict[tuple[int | None, int, int], SparseAttention] = {}

    def __call__(self, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        uses_sparse = bool(self._short) and query.dtype == torch.float32
        if uses_sparse and not self._long:
            return self._attend_sparsely(query, cached, scores)
        output = query.new_empty(query.shape)
        lse = query.new_empty(query.shape[:3], dtype=torch.float32)
        if uses_sparse:
            rows = np.s_[:, :, self._short_rows]
            output[rows], lse[rows] = self._attend_sparsely(query[rows], cached, scores)
        for segment, row in self._long if uses_sparse else self._pieces:
            at = np.s_[:, :, row : row + segment.queries]
            output[at], lse[at] = self._attend(segment, query[at], cached, scores)
        return output, lse

    def _attend_sparsely(self, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        _, key_heads, slots, _ = cached.shape
        layout = (scores.window, query.shape[1], key_heads)
        if layout not in self._sparse:
            seen = [range(start, start + keys)[-(scores.window or keys) :] for (_, start, keys), _ in self._short]
            self._sparse[layout] = SparseAttention(seen, query.shape[1], key_heads, slots)
        return self._sparse[layout](query, cached, scores.scale)

    def _attend(self, segment: Segment, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        window = scores.window
        count = min(segment.keys, segment.queries - 1 + window) if window else segment.keys
        seen = cached.narrow(2, segment.start + segment.keys - count, count)
        if not self._causal or segment.queries == 1:
            return _unmasked(query, seen, scores.scale)
        if window or segment.queries <= MASKED_QUERIES:
            mask = self._mask(segment, count, window, query.dtype)
            return cpu_flash_attention(query, *seen.chunk(2), attn_mask=mask, scale=scores.scale)
        earlier, own = seen.split([count - segment.queries, segment.queries], dim=2)
        output, lse = cpu_flash_attention(query, *own.chunk(2), is_causal=True, scale=scores.scale)
        if count == segment.queries:
            return output, lse
        part, part_lse = _unmasked(query, earlier, scores.scale)
        return output.float().lerp_(part.float(), (part_lse - lse).sigmoid()[..., None]), lse.logaddexp(part_lse)

    def _mask(self, segment: Segment, keys: int, window: int | None, dtype: torch.dtype) -> Tensor:
        if (segment, window) not in self._masks:
            distance = torch.arange(keys - segment.queries, keys)[:, None] - torch.arange(keys)
            hidden = (distance < 0) | (distance >= (window or keys))
            self._masks[segment, window] = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._masks[segment, window]


def _unmasked(query: Tensor, seen: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Attend to all of a cache layer's part. The heads that share a key head pose as its queries, to read it once."""
    _, key_heads, _, size = seen.shape
    output, lse = cpu_flash_attention(query.reshape(1, key_heads, -1, size), *seen.chunk(2), scale=scale)
    return output.reshape(query.shape), lse.reshape(query.shape[:3])


@dataclass(frozen=True)
class _PaddedBatch:
    """Pieces of segments with equally many queries, padded to the most keys."""

    rows: Tensor
    """[pieces, queries]"""
    slots: Tensor
    """[pieces, keys]. The padding repeats a key, since an unwritten slot may hold NaN."""
    last_seen: Tensor
    """[pieces, queries], as an index into the piece's keys."""


class PaddedSegments:
    """Batched products in float32, on public interfaces alone, for what FlashAttention cannot serve."""

    def __init__(self, segments: Sequence[Segment], causal: bool, device: torch.device) -> None:
        self._batches = [_padded_batch(pieces, causal, device) for pieces in _batched(_pieces(segments, causal))]

    def __call__(self, query: Tensor, cached: Tensor, scores: Scores) -> tuple[Tensor, Tensor]:
        output = torch.empty_like(query)
        lse = query.new_empty(query.shape[:3], dtype=torch.float32)
        for batch in self._batches:
            keys, values = cached[:, :, batch.slots].float()
            queries = query[0][:, batch.rows].float().unflatten(0, (len(keys), -1))
            distance = batch.last_seen[..., None] - torch.arange(keys.shape[2], device=query.device)
            hidden = (distance < 0) | (distance >= (scores.window or keys.shape[2]))
            logits = capped(torch.einsum("hgpqd,hpkd->hgpqk", queries * scores.scale, keys), scores.cap)
            logits.masked_fill_(hidden, -torch.inf)
            attended = torch.einsum("hgpqk,hpkd->hgpqd", logits.softmax(-1), values)
            output[0][:, batch.rows] = attended.flatten(0, 1).to(query.dtype)
            lse[0][:, batch.rows] = logits.logsumexp(-1).flatten(0, 1)
        return output, lse


_Piece = tuple[Segment, int]
"""A segment with few enough queries, and the row of its first."""


def _pieces(segments: Sequence[Segment], causal: bool) -> Iterator[_Piece]:
    row = 0
    for segment in segments:
        for first in range(0, segment.queries, PIECE_QUERIES):
            count = min(PIECE_QUERIES, segment.queries - first)
            later = segment.queries - first - count if causal else 0
            yield Segment(count, segment.start, segment.keys - later), row + first
        row += segment.queries


def _batched(pieces: Iterator[_Piece]) -> list[list[_Piece]]:
    batches: list[list[_Piece]] = []
    for segment, row in sorted(pieces, key=lambda piece: (piece[0].queries, piece[0].keys)):
        alike = batches and batches[-1][0][0].queries == segment.queries
        if not alike or (len(batches[-1]) + 1) * segment.keys > BATCH_KEYS:
            batches.append([])
        batches[-1].append((segment, row))
    return batches


def _padded_batch(pieces: list[_Piece], causal: bool, device: torch.device) -> _PaddedBatch:
    longest = pieces[-1][0]
    columns = torch.tensor([(row, segment.start, segment.keys - 1) for segment, row in pieces], device=device)
    first_row, start, last_key = columns.split(1, dim=1)
    queries = torch.arange(longest.queries, device=device)
    later_queries = queries.flip(0) if causal else torch.zeros_like(queries)
    return _PaddedBatch(
        rows=first_row + queries,
        slots=start + torch.arange(longest.keys, device=device).minimum(last_key),
        last_seen=last_key - later_queries,
    )


def candidates(shape: AttentionShape) -> list[type[SegmentKernel]]:
    """Return the kernels that can serve a shape, fastest first."""
    if shape.cap:
        return [PaddedSegments]
    if shape.device.type == "cpu":
        return [CpuSegments, PaddedSegments]
    return [FlashSegments, PaddedSegments] if shape.fits_cuda_flash else [PaddedSegments]


@functools.cache
def choose_segment_kernel(shape: AttentionShape) -> type[SegmentKernel]:
    """Return the fastest kernel that is correct for a shape."""
    return first_correct(candidates(shape), shape, kernel_error)


def kernel_error(kernel: type[SegmentKernel], shape: AttentionShape) -> float:
    """Return the worst error in decoding, prefill and reading spans. FlashAttention takes another path for each."""
    decoding = [Segment(1, 700, 300), Segment(1, 3, 600), Segment(1, 650, 1), Segment(1, 610, 90)]
    mixed = [Segment(1, 700, 300), Segment(70, 3, 200), Segment(1, 610, 90), Segment(5, 650, 5)]
    cases = [(True, None), (True, 40), (False, None)]
    return max(segments_error(kernel, shape, segments, *case) for segments in (decoding, mixed) for case in cases)


def segments_error(
    kernel: type[SegmentKernel], shape: AttentionShape, segments: Sequence[Segment], causal: bool, window: int | None
) -> float:
    """Return the error of the output and the log-sum-exp against one dense, masked attention, on random inputs."""
    slots = max(segment.start + segment.keys for segment in segments)
    query, key, value = random_inputs(shape, sum(segment.queries for segment in segments), slots)
    attend = kernel(segments, causal, shape.device)
    output, lse = attend(query, torch.cat([key, value]), Scores(shape.scale, window, shape.cap))

    seen = []
    for count, start, keys in segments:
        later_queries = torch.arange(count).flip(0) if causal else torch.zeros(count, dtype=torch.long)
        last = start + keys - 1 - later_queries[:, None]
        first = (last + 1 - (window or keys)).clamp(min=start)
        seen.append((first <= torch.arange(slots)) & (torch.arange(slots) <= last))
    key, value = (each.float().repeat_interleave(shape.query_heads // shape.key_heads, 1) for each in (key, value))
    scores = capped(query.float() @ key.mT * shape.scale, shape.cap)
    scores.masked_fill_(~torch.cat(seen).to(shape.device), -torch.inf)
    lse_error = (lse - scores.logsumexp(-1)).abs().max().nan_to_num(torch.inf, torch.inf)
    return max(worst_error([output], [scores.softmax(-1) @ value]), float(lse_error))
