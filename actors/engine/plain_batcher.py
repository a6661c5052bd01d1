"""The batcher for a model whose layers cannot share a row between sequences."""

import sys
from typing import Any

import torch
from torch import Tensor

from clawtree.actors.engine.batcher import Batcher
from clawtree.actors.engine.sequence import Sequence


class PlainBatcher(Batcher):
    """Each sequence has its own forward call and transformers' own cache. No prefix is reused."""

    prefill_tokens = sys.maxsize // 2

    def _held(self, sequences: list[Sequence]) -> int:
        return sum(sequence.capacity for sequence in sequences)

    def _start(self, sequence: Sequence) -> bool:
        return True

    def _retain(self, sequence: Sequence) -> None:
        sequence.release()

    def _last_hidden(self, parts: list[tuple[Sequence, int]]) -> Tensor:
        rows = []
        for sequence, _ in parts:
            tokens = torch.tensor([sequence.tokens[sequence.computed :]], device=self.model.device)
            output: Any = self.model.base_model(input_ids=tokens, cache=sequence.cache, use_cache=True)
            sequence.cache = output.cache
            self._record_experts([(sequence, tokens.shape[1])])
            rows.append(output.last_hidden_state[0, -1])
        return torch.stack(rows)
