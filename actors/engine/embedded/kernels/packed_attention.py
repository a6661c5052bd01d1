"""Attention for a row that holds the next tokens of many sequences."""

from collections import defaultdict
from collections.abc import Sequence as Many

import torch
from torch import Tensor
from torch.nn.functional import pad

from clawtree.actors.engine.embedded.kernels.segment_kernels import Segment, SegmentKernel
from clawtree.actors.engine.embedded.kv_cache import KVCache
from clawtree.actors.engine.embedded.sequence import Sequence
from clawtree.actors.engine.embedded.slots import Span
from clawtree.trainer.attention.scores import Scores, merge_sinks


class PackedAttention:
    """The attention of one step, whose row holds the next `count` tokens of each sequence in turn.

    In each layer, one kernel call lets every sequence attend to its own keys. One more covers all sequences' first
    spans, another their second ones, and so on. All the tokens behind a span attend to it together, so it is read
    once (cascade attention). The parts are merged by their log-sum-exp. A model with a sliding window has no spans.

    For example, A and B are decoding behind one shared preamble P, and C shares nothing. The first call has three
    segments: each sequence's query with its own keys. The second has one: the queries of A and B with the keys of P.
    """

    def __init__(self, parts: Many[tuple[Sequence, int]], cache: KVCache, kernels: Many[type[SegmentKernel]]) -> None:
        """Lay out the step's kernel calls. `kernels` has one entry for each layer of the cache."""
        self._cache = cache
        self._kernels = kernels
        device = cache.device
        own = []
        slots: list[int] = []
        levels: dict[int, dict[Span, list[int]]] = defaultdict(lambda: defaultdict(list))
        for sequence, count in parts:
            memory = sequence.memory
            for level, span in enumerate(memory.spans):
                levels[level][span] += range(len(slots), len(slots) + count)
            length = sequence.computed - memory.shared_tokens + count
            own.append(Segment(count, memory.own.start, length))
            slots += range(memory.own.start + length - count, memory.own.start + length)
        self._slots = torch.tensor(slots, device=device)
        self._attend_to_own = {kernel: kernel(own, True, device) for kernel in set(kernels)}
        self._shared: list[tuple[Tensor, dict[type[SegmentKernel], SegmentKernel]]] = []
        for readers in levels.values():
            rows = torch.tensor([row for rows in readers.values() for row in rows], device=device)
            segments = [Segment(len(rows), span.extent.start, span.length) for span, rows in readers.items()]
            self._shared.append((rows, {kernel: kernel(segments, False, device) for kernel in set(kernels)}))

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        place = self._cache.places[layer]
        value_size = value.shape[3]
        if key.shape[3] == value_size:
            return self._attend(place, query, key, value, scores)
        size = self._cache.shapes[place].key_size
        query, key, value = (pad(each, (0, size - each.shape[3])) for each in (query, key, value))
        return self._attend(place, query, key, value, scores)[..., :value_size]

    def _attend(self, place: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        kernel = self._kernels[place]
        cached = self._cache.layers[place]
        cached[:, :, self._slots] = torch.cat([key, value])
        output, lse = self._attend_to_own[kernel](query, cached, scores)
        if self._shared:
            output = output.float()
        for rows, attend in self._shared:
            part, part_lse = attend[kernel](query[:, :, rows], cached, scores)
            so_far = lse[:, :, rows]
            output[:, :, rows] = output[:, :, rows].lerp_(part.float(), (part_lse - so_far).sigmoid()[..., None])
            lse[:, :, rows] = torch.logaddexp(so_far, part_lse)
        if scores.sinks is not None:
            output, _ = merge_sinks(output, lse, scores.sinks)
        return output.to(value.dtype)
