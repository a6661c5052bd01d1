"""Continuous batching with a prefix cache. One thread drives it, a `step` at a time.

Each step is one forward pass over a row of tokens: one token of every sequence that is decoding, and a chunk of the
prompts that are being prefilled. Take two requests A and B with the same prompt of 1,500 tokens:

    step 1   A prefills 1,025 tokens. B waits, since A is about to compute its prefix.
    step 2   A prefills the other 475. Both sample their first token from its output, and get different ones.
    step 3   B starts on A's keys and values. The row holds one token of each, and both sample.

A finished sequence keeps its keys and values until the room is needed, so a conversation's next turn starts from them.
"""

import logging
import random
from collections import deque
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from clawtree.actors.engine.embedded.constraint import Constraint
from clawtree.actors.engine.embedded.kernels.packed_attention import PackedAttention
from clawtree.actors.engine.embedded.kernels.segment_kernels import SegmentKernel, choose_segment_kernel
from clawtree.actors.engine.embedded.kv_cache import Extent, KVCache
from clawtree.actors.engine.embedded.outputs import Outputs, next_key, prompt_key
from clawtree.actors.engine.embedded.sampling import draw_tokens, likeliest, logprobs_of, truncated
from clawtree.actors.engine.embedded.sequence import Sequence
from clawtree.actors.engine.embedded.slots import extents_of, held_tokens
from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.kv_size import kv_numbers_per_token
from clawtree.core.records.image_layout import rotary_positions, shared_prefix
from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import Sample, SampleRequest
from clawtree.trainer.attention.kernel_choice import attention_shapes
from clawtree.trainer.model.experts import Routers
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.loading import ImageEmbeddings, config_fields, hidden_states, logits_of, text_config
from clawtree.trainer.recurrent.recurrences import Recur

WORTH_WAITING = 8
"""A request waits for another's prefill when that saves it this many tokens."""
MAX_RETAINED = 512
FIRST_ROOM = 512
"""The reply tokens that a request has KV cache for at first. `max_tokens` is often the rest of the context."""
MASK_PATIENCE_S = 0.005
"""A step goes ahead without the sequences whose masks take longer, so that no grammar holds up the others."""

log = logging.getLogger(__name__)


class Batcher:
    """The embedded engine's scheduler: it admits requests, runs the model, and resolves their futures."""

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
        self._outputs = Outputs()
        config = text_config(model)
        token_bytes = max(kv_numbers_per_token(config_fields(config)), 1) * model.dtype.itemsize
        assert settings.cache_gb is not None
        self._budget = int(settings.cache_gb * 2**30) // token_bytes
        self._cache: KVCache | None = None
        """Made for the first request, on the device that the model is on by then."""
        self._kernels: list[type[SegmentKernel]] = []
        """One for each layer of the cache."""
        self._mask_threads = ThreadPoolExecutor(thread_name_prefix="masks")
        self._shares_prefixes = not getattr(config, "sliding_window", None)

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._running

    def add(self, request: SampleRequest, future: Future[Sample], constraint: Constraint | None = None) -> None:
        draws = random.Random(request.seed)
        sequence = Sequence(request, future, ints(request.prompt), draws, room=FIRST_ROOM, constraint=constraint)
        sequence.output_key = prompt_key(request)
        self._waiting.append(sequence)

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
        self._outputs = Outputs()
        self._cache = None

    @torch.inference_mode()
    def step(self) -> None:
        """Run one forward pass, and sample a token for each sequence whose output is then known."""
        self._running = [sequence for sequence in self._running if not sequence.future.cancelled()]
        self._waiting = deque(sequence for sequence in self._waiting if not sequence.future.cancelled())
        self._admit()
        outputs = self._compute() | self._followers()
        if not outputs:
            return
        distinct = list(dict.fromkeys(outputs.values()))  # A tensor's hash is its identity.
        logits = logits_of(self.model, torch.stack(distinct))
        if len(distinct) < len(outputs):
            rows = {hidden: row for row, hidden in enumerate(distinct)}
            logits = logits[[rows[hidden] for hidden in outputs.values()]]
        self._sample(list(outputs), logits)

    def _compute(self) -> dict[Sequence, Tensor]:
        """Run the model on the running sequences, and return the output of each that has no prompt left to prefill."""
        parts = []
        prefill = self.prefill_tokens
        for sequence in self._with_masks():
            count = min(self._next_stop(sequence) - sequence.computed, prefill + 1)
            prefill -= count - 1
            parts.append((sequence, count))
        if not parts:
            return {}
        hidden = self._last_hidden(parts)
        ready = []
        rows = []
        for row, (sequence, count) in enumerate(parts):
            sequence.computed += count
            self.computed_tokens += count
            if sequence.computed == len(sequence.tokens):
                ready.append(sequence)
                rows.append(row)
        outputs = self._outputs.record([sequence.output_key for sequence in ready], hidden[rows])
        return dict(zip(ready, outputs, strict=True))

    def _followers(self) -> dict[Sequence, Tensor]:
        """Return the waiting sequences whose output another has computed. They sample from it, and go on waiting."""
        followers = list(islice((each for each in self._waiting if each.output_key in self._outputs), self._max_batch))
        for sequence in followers:
            if not sequence.logprobs:
                sequence.cached_tokens = len(sequence.tokens) - 1
        return {sequence: self._outputs[sequence.output_key] for sequence in followers}

    def _next_stop(self, sequence: Sequence) -> int:
        """Return up to which token one step may compute a sequence."""
        return len(sequence.tokens)

    def _with_masks(self) -> list[Sequence]:
        """Return the running sequences that can take part in this step, and end those whose grammar has failed."""
        wait([sequence.next_mask for sequence in self._running if sequence.next_mask], MASK_PATIENCE_S)
        sequences = []
        for sequence in [each for each in self._running if not each.awaits_mask]:
            if sequence.next_mask:
                sequence.next_mask.result()
            if sequence.constraint and sequence.constraint.error:
                self._running.remove(sequence)
                with suppress(InvalidStateError):
                    sequence.future.set_result(Sample.refusal(sequence.constraint.error))
            else:
                sequences.append(sequence)
        return sequences

    def _sample(self, sequences: list[Sequence], logits: Tensor) -> None:
        masks = {row: each.constraint.allowed for row, each in enumerate(sequences) if each.constraint}
        temperatures = torch.tensor([sequence.request.temperature for sequence in sequences])
        draws = torch.tensor([sequence.draws.random() for sequence in sequences], dtype=torch.float64)
        distributions = logprobs_of(logits, temperatures, masks)
        for row, sequence in enumerate(sequences):
            if sequence.request.top_k or sequence.request.top_p < 1:
                distributions[row] = truncated(distributions[row], sequence.request.top_k, sequence.request.top_p)
        sampled, logprobs = draw_tokens(distributions, temperatures == 0, draws)
        for row, (token, logprob) in enumerate(zip(sampled.tolist(), logprobs.tolist(), strict=True)):
            sequence = sequences[row]
            if sequence.request.top_logprobs:
                sequence.top_logprobs.append(likeliest(distributions[row], sequence.request.top_logprobs))
            self._extend(sequence, token, logprob)

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        """Compute each sequence's next `count` tokens, and return the hidden state of the last."""
        return self._forward(parts)

    def _forward(self, parts: list[tuple[Sequence, int]], recur: Recur | None = None) -> Tensor:
        tokens, positions, images = self._row(parts)
        assert self._cache is not None
        attention = PackedAttention(parts, self._cache, self._kernels)
        hidden = hidden_states(self.model, tokens, positions, attention, images, recur)
        self._record_experts(parts)
        return hidden[torch.tensor([count for _, count in parts]).cumsum(0) - 1]

    def _row(self, parts: list[tuple[Sequence, int]]) -> tuple[Tensor, Tensor, ImageEmbeddings | None]:
        """Return the ids, positions and image embeddings of each sequence's next `count` tokens, as one row."""
        tokens = torch.tensor([token for s, count in parts for token in s.tokens[s.computed : s.computed + count]])
        if any(media.columns for s, _ in parts for media in s.request.media):
            spans = [rotary_positions(s.request.media, s.computed, s.computed + count) for s, count in parts]
            positions = torch.from_numpy(np.concatenate(spans, axis=1))
        else:
            positions = torch.tensor([[at for s, count in parts for at in range(s.computed, s.computed + count)]])
        places = []
        features = []
        start = 0
        for sequence, count in parts:
            request = sequence.request
            first = sequence.computed
            if request.media and first < len(request.prompt):
                assert self.features is not None
                if seen := self.features.at(np.arange(first, first + count), request.media, request.images):
                    places.append(start + seen.places)
                    features.append(seen.features)
            start += count
        if not places:
            return tokens, positions, None
        return tokens, positions, ImageEmbeddings(torch.cat(places), torch.cat(features, dim=1))

    def _record_experts(self, parts: list[tuple[Sequence, int]]) -> None:
        if self._routers.row_bytes:
            choices = map(bytes, self._routers.last_choices())
            for sequence, count in parts:
                sequence.experts += islice(choices, count)

    def _admit(self) -> None:
        """Start waiting sequences in order, as far as the batch, the KV cache and the prefill budget allow."""
        used = self._held(self._running)
        backlog = sum(len(sequence.tokens) - sequence.computed - 1 for sequence in self._running)
        coming = {sequence.output_key for sequence in self._running}
        for sequence in list(self._waiting):
            if sequence.output_key and (sequence.output_key in self._outputs or sequence.output_key in coming):
                continue
            # A request larger than the whole budget still runs, alone.
            full = len(self._running) >= self._max_batch or used + sequence.capacity > self._budget
            if self._running and (full or backlog >= self.prefill_tokens):
                return
            if self._start(sequence):
                self._waiting.remove(sequence)
                self._running.append(sequence)
                coming.add(sequence.output_key)
                used = self._held(self._running)
                backlog += len(sequence.tokens) - sequence.computed - 1

    def _held(self, sequences: list[Sequence]) -> int:
        return held_tokens(sequence.memory for sequence in sequences)

    def _start(self, sequence: Sequence) -> bool:
        """Give the sequence its memory, filled from the longest known prefix, unless a longer one is on its way."""
        wanted = sequence.tokens[:-1]  # The last token is always computed: its output is the next distribution.
        shared = {
            other: shared_prefix(wanted, sequence.request.media, other.tokens, other.request.media)
            for other in [*self._running, *self._retained]
        }
        reusable = {other: self._reusable(other, length) for other, length in shared.items()}
        reused = max(reusable.values(), default=0)
        donor = max(reusable, key=reusable.__getitem__) if reused else None
        coming = [other for other in self._running if shared[other] > other.computed and not other.future.done()]
        leader = max(coming, key=shared.__getitem__, default=None)
        if leader and shared[leader] - reused >= WORTH_WAITING:
            self._expect_branch(leader, shared[leader])
            return False
        sequence.release()  # An earlier start may have failed halfway.
        self._inherit(sequence, donor, reused)
        self._expect_branch(sequence, max(shared.values(), default=0))
        return True

    def _reusable(self, other: Sequence, shared: int) -> int:
        """Return how many tokens a request can take from a sequence with which it shares a prefix."""
        return min(shared, other.computed)

    def _expect_branch(self, sequence: Sequence, length: int) -> None:
        """Prepare for requests that part from a sequence after `length` tokens. Keys and values need nothing."""

    def _inherit(self, sequence: Sequence, donor: Sequence | None, reused: int) -> None:
        """Give the sequence its memory, which starts with the donor's first tokens."""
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

    def _allocate(self, sequence: Sequence, copied: Extent) -> None:
        """Give the sequence room behind its spans, and evict finished sequences as far as that takes."""
        if self._cache is None:
            self._cache = KVCache(attention_shapes(self.model), self._budget, self.model.device)
            self._kernels = [choose_segment_kernel(shape) for shape in self._cache.shapes]
            kernels = sorted({kernel.__name__ for kernel in self._kernels})
            log.debug("The KV cache has %d slots on %s, read by %s", self._budget, self._cache.device, kernels)
        length = sequence.capacity - sequence.memory.shared_tokens

        def live() -> set[Extent]:
            return extents_of(each.memory for each in [sequence, *self._running, *self._retained])

        while self._retained and (len(self._retained) > MAX_RETAINED or not self._cache.has_room(length, live())):
            self._retained.pop(0)
        sequence.memory.own = self._cache.allocate(length, live(), copied)

    def _extend(self, sequence: Sequence, token: int, logprob: float) -> None:
        """Append a sampled token, and finish the sequence or prepare its next step."""
        request = sequence.request
        sequence.tokens.append(token)
        sequence.logprobs.append(logprob)
        sequence.versions.append(self.version)
        sequence.output_key = next_key(sequence.output_key, token, len(sequence.logprobs))
        if sequence.constraint:
            sequence.constraint.record()
        if token in request.stop_tokens or len(sequence.logprobs) == request.max_tokens:
            self._finish(sequence)
            return
        if sequence.constraint:
            sequence.next_mask = self._mask_threads.submit(sequence.constraint.advance, token)
        if len(sequence.logprobs) == sequence.room:
            self._grow(sequence)

    def _grow(self, sequence: Sequence) -> None:
        """Double a sequence's room. Where the KV cache has none, preempt it: it waits, and is computed again."""
        before = sequence.capacity
        used = self._held(self._running)
        sequence.room *= 2
        if sequence not in self._running:
            return
        if len(self._running) == 1 or used + sequence.capacity - before <= self._budget:
            self._reallocate(sequence)
        else:
            log.debug("The KV cache is full, so a sequence of %d tokens is preempted", len(sequence.tokens))
            self._running.remove(sequence)
            sequence.release()
            self._waiting.appendleft(sequence)

    def _reallocate(self, sequence: Sequence) -> None:
        memory = sequence.memory
        copied = Extent(memory.own.start, sequence.computed - memory.shared_tokens)
        memory.own = Extent()
        self._allocate(sequence, copied)

    def _finish(self, sequence: Sequence) -> None:
        request = sequence.request
        reply = sequence.tokens[len(request.prompt) :]
        experts = RoutedExperts.of([] if request.experts_from is None else sequence.experts[request.experts_from :])
        sample = Sample(
            tokens=reply,
            logprobs=sequence.logprobs,
            versions=sequence.versions,
            finish="stop" if reply[-1] in request.stop_tokens else "length",
            cached_tokens=sequence.cached_tokens,
            experts=experts,
            masks=sequence.constraint.masks if sequence.constraint else None,
            top_logprobs=sequence.top_logprobs,
        )
        sequence.constraint = None
        if sequence in self._running:
            self._running.remove(sequence)
            self._retain(sequence)
        else:
            self._waiting.remove(sequence)
        with suppress(InvalidStateError):  # Cancelled during this step.
            sequence.future.set_result(sample)

    def _retain(self, sequence: Sequence) -> None:
        """Keep a finished sequence in the prefix cache, in place of those that it continues."""
        tokens = sequence.tokens
        media = sequence.request.media
        self._retained = [
            old
            for old in self._retained
            if old.tokens != tokens[: len(old.tokens)] or old.request.media != media[: len(old.request.media)]
        ]
        sequence.request = replace(sequence.request, images={})
        self._retained.append(sequence)
