"""The batchers for a model whose layers cannot share a row between sequences."""

import sys
from dataclasses import replace

import torch
from torch import Tensor

from clawtree.actors.engine.embedded.batcher import Batcher
from clawtree.actors.engine.embedded.sequence import Sequence
from clawtree.trainer.model.loading import decode, hidden_states


class PlainBatcher(Batcher):
    """A batcher with one forward call and transformers' own KV cache for each sequence. No prefix is reused."""

    prefill_tokens = sys.maxsize // 2

    def _held(self, sequences: list[Sequence]) -> int:
        return sum(sequence.capacity for sequence in sequences)

    def _start(self, sequence: Sequence) -> bool:
        return True

    def _reallocate(self, sequence: Sequence) -> None:
        """Do nothing: transformers' cache grows by itself."""

    def _retain(self, sequence: Sequence) -> None:
        sequence.release()

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        rows = []
        for sequence, _ in parts:
            rest = [(sequence, len(sequence.tokens) - sequence.computed)]
            output = decode(self.model, *self._row(rest), cache=sequence.cache, use_cache=True)
            sequence.cache = output.cache
            self._record_experts(rest)
            rows.append(output.last_hidden_state[0, -1])
        return torch.stack(rows)


class UncachedBatcher(PlainBatcher):
    """A batcher that computes a whole sequence again for each of its tokens, as the learner computes a chain."""

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        rows = []
        for sequence, _ in parts:
            whole = replace(sequence, computed=0, experts=[])
            tokens, positions, images = self._row([(whole, len(whole.tokens))])
            rows.append(hidden_states(self.model, tokens, positions, None, images)[-1])
            self._record_experts([(whole, len(whole.tokens))])
            sequence.experts = whole.experts
        return torch.stack(rows)
