"""Continuous batching and a prefix cache for a model with recurrent layers, such as Qwen3.5.

A request can start only from a snapshot of another's state (states.py). One is taken in three places:

- before a prompt's last token, for the rest of its group, and for a next turn that rewrites the reply
- at a sequence's end, for its next turn
- where a request was seen to part from another, so that a preamble is computed at most twice
"""

from collections.abc import Hashable
from collections.abc import Sequence as Many
from dataclasses import replace

import torch
from torch import Tensor
from transformers import PreTrainedModel

from clawtree.actors.engine.embedded.batcher import WORTH_WAITING, Batcher
from clawtree.actors.engine.embedded.sequence import Sequence
from clawtree.actors.engine.embedded.states import MAX_SNAPSHOTS
from clawtree.actors.engine.settings import EngineSettings
from clawtree.trainer.attention.kernel_choice import without_attention
from clawtree.trainer.model.image_features import ImageFeatures
from clawtree.trainer.model.loading import hidden_states
from clawtree.trainer.recurrent.recurrences import Recurrence, Segment


class HybridBatcher(Batcher):
    """A batcher that carries each sequence's states beside its keys and values. Each have half of the cache."""

    def __init__(self, model: PreTrainedModel, settings: EngineSettings, features: ImageFeatures | None = None) -> None:
        assert settings.cache_gb is not None
        half = settings.cache_gb / 2
        self._max_states = max(int(half * 2**30) // state_bytes(model), MAX_SNAPSHOTS)
        max_batch = min(settings.max_batch, self._max_states // 2)
        super().__init__(model, replace(settings, cache_gb=half, max_batch=max_batch), features)

    def _next_stop(self, sequence: Sequence) -> int:
        return min(sequence.states.stops, default=len(sequence.tokens))

    def _reusable(self, other: Sequence, shared: int) -> int:
        return other.states.latest(shared)

    def _expect_branch(self, sequence: Sequence, length: int) -> None:
        if length > sequence.computed and length - sequence.states.latest(length) >= WORTH_WAITING:
            sequence.states.stops.add(length)

    def _inherit(self, sequence: Sequence, donor: Sequence | None, reused: int) -> None:
        super()._inherit(sequence, donor, reused)
        if donor:
            sequence.states = donor.states.prefix(reused)
        self._expect_branch(sequence, len(sequence.request.prompt) - 1)

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        recurrence = _PackedRecurrence(parts)
        hidden = self._forward(parts, recurrence)
        for (sequence, count), state in zip(parts, recurrence.states, strict=True):
            sequence.states.present = state
            if sequence.computed + count in sequence.states.stops:
                sequence.states.snapshot(sequence.computed + count)
                self._evict_states()
        return hidden

    def _retain(self, sequence: Sequence) -> None:
        sequence.states.snapshot(sequence.computed)
        super()._retain(sequence)
        self._evict_states()

    def _evict_states(self) -> None:
        """Drop finished sequences until the states fit. If none is left, drop all but each request's last snapshot."""

        def too_many() -> bool:
            sequences = [*self._running, *self._retained]
            snapshots = {id(state) for each in sequences for state in each.states.snapshots.values()}
            return len(self._running) + len(snapshots) > self._max_states

        while self._retained and too_many():
            self._retained.pop(0)
        if too_many():
            for sequence in self._running:
                sequence.states.snapshots = dict(sorted(sequence.states.snapshots.items())[-1:])


class _PackedRecurrence:
    """The recurrent layers of one step, whose row holds the next `count` tokens of each sequence in turn."""

    def __init__(self, parts: Many[tuple[Sequence, int]]) -> None:
        self._counts = [count for _, count in parts]
        self._before = [sequence.states.present for sequence, _ in parts]
        self.states: list[dict[Hashable, Tensor]] = [{} for _ in parts]
        """Each sequence's state after the step."""

    def __call__(self, key: Hashable, recurrence: Recurrence, inputs: Many[Tensor]) -> Tensor:
        pieces = zip(*(each.split(self._counts) for each in inputs), strict=True)
        segments = [Segment(piece, before.get(key)) for piece, before in zip(pieces, self._before, strict=True)]
        results = recurrence.run(segments)
        for state, result in zip(self.states, results, strict=True):
            state[key] = result.state
        return torch.cat([result.output for result in results])


@torch.inference_mode()
def state_bytes(model: PreTrainedModel) -> int:
    """Run the model on one token, and return the size of its state. It is 0 without recurrent layers."""
    sizes = []

    def record(key: Hashable, recurrence: Recurrence, inputs: Many[Tensor]) -> Tensor:
        (result,) = recurrence.run([Segment(inputs, None)])
        sizes.append(result.state.nbytes)
        return result.output

    token = torch.zeros(1, dtype=torch.long)
    hidden_states(model, token, token[None], without_attention, recur=record)
    return sum(sizes)
