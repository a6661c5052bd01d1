"""Continuous batching with prefix reuse. One thread drives it, a `step` at a time."""

import random
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from clawtree.actors.engine.kv_cache import Extent, KVCache
from clawtree.actors.engine.memory import extents_of, held_tokens
from clawtree.actors.engine.packed_attention import PackedAttention
from clawtree.actors.engine.segment_kernels import choose_segment_kernel
from clawtree.actors.engine.sequence import Sequence
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.routed_experts import RoutedExperts
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.core.tokens import ints
from clawtree.core.vision import rotary_positions, shared_prefix
from clawtree.trainer.experts import Routers
from clawtree.trainer.features import ImageFeatures
from clawtree.trainer.kernels import AttentionShape
from clawtree.trainer.model import Sight, hidden_states, logits_of, text_config

WORTH_WAITING = 8
"""A request waits for another's prefill when that saves it this many tokens."""
MAX_RETAINED = 512


class Batcher:
    prefill_tokens = 1024
    """Prompt tokens per step, so that a long prompt does not stall the requests that are decoding."""

    def __init__(self, model: PreTrainedModel, settings: EngineSettings, features: ImageFeatures | None = None) -> None:
        self.model = model
        self.features = features
        self.version = 0
        self.computed_tokens = 0
        self._routers = Routers(model)
        self._max_batch = settings.max_batch
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []
        self._retained: list[Sequence] = []
        """Finished sequences, least recently used first: the prefix cache."""
        config = text_config(model)
        shape = self._shape()
        token_bytes = config.num_hidden_layers * 2 * shape.key_heads * shape.key_size * model.dtype.itemsize
        assert settings.cache_gb is not None
        self._budget = int(settings.cache_gb * 2**30) // token_bytes
        self._cache: KVCache | None = None
        """Made for the first request, on the device that the model is on by then."""
        self._shares_prefixes = not getattr(config, "sliding_window", None)

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._running

    def add(self, request: SampleRequest, future: Future[Sample]) -> None:
        self._waiting.append(Sequence(request, future, ints(request.prompt), random.Random(request.seed)))

    def forget(self) -> None:
        """Free the KV cache's memory. Running requests keep their tokens, and compute them again."""
        for sequence in self._running:
            sequence.release()
        self._waiting.extendleft(reversed(self._running))
        self._drop_all()

    def fail(self, error: Exception) -> None:
        """End the requests that were being computed."""
        failed = self._running or [self._waiting.popleft()]
        self._drop_all()
        for sequence in failed:
            with suppress(InvalidStateError):
                sequence.future.set_exception(error)

    def _drop_all(self) -> None:
        self._running = []
        self._retained = []
        self._cache = None

    def _shape(self) -> AttentionShape:
        config = text_config(self.model)
        heads = config.num_attention_heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        return AttentionShape(heads, key_heads, size, size, size**-0.5, self.model.dtype, self.model.device)

    @torch.inference_mode()
    def step(self) -> None:
        self._running = [sequence for sequence in self._running if not sequence.future.cancelled()]
        self._admit()
        parts, prefill = [], self.prefill_tokens
        for sequence in self._running:
            count = min(len(sequence.tokens) - sequence.computed, prefill + 1)
            prefill -= count - 1
            parts.append((sequence, count))
        if not parts:
            return
        hidden = self._last_hidden(parts)
        ready, rows = [], []
        for row, (sequence, count) in enumerate(parts):
            sequence.computed += count
            self.computed_tokens += count
            if sequence.computed == len(sequence.tokens):
                ready.append(sequence)
                rows.append(row)
        if ready:
            temperatures = torch.tensor([sequence.request.temperature for sequence in ready])
            draws = torch.tensor([sequence.draws.random() for sequence in ready], dtype=torch.float64)
            sampled, logprobs = draw_tokens(logits_of(self.model, hidden[rows]), temperatures, draws)
            for sequence, token, logprob in zip(ready, sampled.tolist(), logprobs.tolist(), strict=True):
                self._extend(sequence, token, logprob)

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        """Compute each sequence's next `count` tokens, and return the hidden state of the last."""
        tokens, positions, sight = self._row(parts)
        assert self._cache is not None
        attention = PackedAttention(parts, self._cache, choose_segment_kernel(self._cache.shape))
        hidden = hidden_states(self.model, tokens, positions, attention, sight)
        self._record_experts(parts)
        return hidden[torch.tensor([count for _, count in parts]).cumsum(0) - 1]

    def _row(self, parts: list[tuple[Sequence, int]]) -> tuple[Tensor, Tensor, Sight | None]:
        """The tokens, positions and image features of those tokens."""
        tokens = torch.tensor([token for s, count in parts for token in s.tokens[s.computed : s.computed + count]])
        if any(media.columns for s, _ in parts for media in s.request.media):
            spans = [rotary_positions(s.request.media, s.computed, s.computed + count) for s, count in parts]
            positions = torch.from_numpy(np.concatenate(spans, axis=1))
        else:
            positions = torch.tensor([[at for s, count in parts for at in range(s.computed, s.computed + count)]])
        places, features, start = [], [], 0
        for sequence, count in parts:
            request, first = sequence.request, sequence.computed
            if request.media and first < len(request.prompt):
                assert self.features is not None
                if seen := self.features.at(np.arange(first, first + count), request.media, request.images):
                    places.append(start + seen.places)
                    features.append(seen.features)
            start += count
        return tokens, positions, Sight(torch.cat(places), torch.cat(features, dim=1)) if places else None

    def _record_experts(self, parts: list[tuple[Sequence, int]]) -> None:
        if self._routers.row_bytes:
            choices = map(bytes, self._routers.last_choices())
            for sequence, count in parts:
                sequence.experts += islice(choices, count)

    def _admit(self) -> None:
        used = self._held(self._running)
        backlog = sum(len(sequence.tokens) - sequence.computed - 1 for sequence in self._running)
        for sequence in list(self._waiting):
            if sequence.future.cancelled():
                self._waiting.remove(sequence)
                continue
            # A request larger than the whole budget still runs, alone.
            full = len(self._running) >= self._max_batch or used + sequence.capacity > self._budget
            if self._running and (full or backlog >= self.prefill_tokens):
                return
            if self._start(sequence):
                self._waiting.remove(sequence)
                self._running.append(sequence)
                used = self._held(self._running)
                backlog += len(sequence.tokens) - sequence.computed - 1

    def _held(self, sequences: list[Sequence]) -> int:
        return held_tokens(sequence.memory for sequence in sequences)

    def _start(self, sequence: Sequence) -> bool:
        """Give the sequence its memory, filled from the longest known prefix, unless a longer one is on its way."""
        wanted = sequence.tokens[:-1]  # The last token is always computed: its output is the next distribution.
        donor, reused, coming = None, 0, 0
        for other in [*self._running, *self._retained]:
            shared = shared_prefix(wanted, sequence.request.media, other.tokens, other.request.media)
            if min(shared, other.computed) > reused:
                donor, reused = other, min(shared, other.computed)
            if not other.future.done():
                coming = max(coming, shared)
        if coming - reused >= WORTH_WAITING:
            return False
        sequence.release()  # An earlier start may have failed halfway.
        if donor in self._retained:
            self._retained.remove(donor)
            self._retained.append(donor)
        copied = Extent()
        if donor:
            continues = donor.future.done() and reused == donor.computed
            if self._shares_prefixes and not continues:
                donor.memory.offer(reused)
            sequence.memory.spans, copied = donor.memory.prefix(reused)
            sequence.experts = donor.experts[:reused]
        self._allocate(sequence, copied)
        sequence.computed = reused
        if not sequence.logprobs:
            sequence.cached_tokens = reused
        return True

    def _allocate(self, sequence: Sequence, copied: Extent) -> None:
        """Give the sequence room behind its spans, and evict finished sequences as far as that takes."""
        if self._cache is None:
            self._cache = KVCache(text_config(self.model).num_hidden_layers, self._shape(), self._budget)
        length = sequence.capacity - sequence.memory.shared_tokens

        def live() -> set[Extent]:
            return extents_of(each.memory for each in [sequence, *self._running, *self._retained])

        while self._retained and (len(self._retained) > MAX_RETAINED or not self._cache.has_room(length, live())):
            self._retained.pop(0)
        sequence.memory.own = self._cache.allocate(length, live(), copied)

    def _extend(self, sequence: Sequence, token: int, logprob: float) -> None:
        request = sequence.request
        sequence.tokens.append(token)
        sequence.logprobs.append(logprob)
        sequence.versions.append(self.version)
        stopped = token in request.stop_tokens
        if stopped or len(sequence.logprobs) == request.max_tokens:
            self._running.remove(sequence)
            reply = sequence.tokens[len(request.prompt) :]
            experts = RoutedExperts.of([] if request.experts_from is None else sequence.experts[request.experts_from :])
            self._retain(sequence)
            finish: Any = "stop" if stopped else "length"
            with suppress(InvalidStateError):  # Cancelled during this step.
                sequence.future.set_result(
                    Sample(reply, sequence.logprobs, sequence.versions, finish, sequence.cached_tokens, experts)
                )

    def _retain(self, sequence: Sequence) -> None:
        tokens, media = sequence.tokens, sequence.request.media
        self._retained = [
            old
            for old in self._retained
            if old.tokens != tokens[: len(old.tokens)] or old.request.media != media[: len(old.request.media)]
        ]
        sequence.request = replace(sequence.request, images={})
        self._retained.append(sequence)


def draw_tokens(logits: Tensor, temperatures: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Sample each row by inverting its distribution at a uniform draw. Return tokens and log-probabilities.

    Temperature 0 takes the likeliest token, and reports its log-probability at temperature 1.
    """
    temperatures, draws = temperatures.to(logits.device)[:, None], draws.to(logits.device)[:, None]
    greedy = temperatures == 0
    logprobs = (logits.float() / temperatures.masked_fill(greedy, 1)).log_softmax(-1)
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    if not cumulative[:, -1].isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True).clamp(max=logits.shape[1] - 1)
    if greedy.any():
        tokens = torch.where(greedy, logprobs.argmax(-1, keepdim=True), tokens)
    return tokens[:, 0], logprobs.gather(1, tokens)[:, 0]
