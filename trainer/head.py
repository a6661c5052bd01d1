"""The output head, run in chunks and only on the rows that predict a sampled token."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from clawtree.trainer.forest import Targets

CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Chunk:
    targets: Tensor
    """The indices of the targets that this chunk covers."""
    logprobs: Tensor
    entropy: Tensor


def score_targets(
    head: Callable[[Tensor], Tensor], hidden: Tensor, targets: Targets, temperature: float, chunk_rows: int = CHUNK_ROWS
) -> Iterator[Chunk]:
    """A row that several targets share gets its logits once."""
    rows, row_of_target = targets.rows.to(hidden.device).unique(return_inverse=True)
    tokens = targets.tokens.to(hidden.device)
    for start in range(0, len(rows), chunk_rows):
        logprobs = (head(hidden[rows[start : start + chunk_rows]]).float() / temperature).log_softmax(-1)
        with torch.no_grad():
            entropy = -(logprobs.exp() * logprobs).sum(-1)
        covered = ((row_of_target >= start) & (row_of_target < start + chunk_rows)).nonzero()[:, 0]
        local = row_of_target[covered] - start
        yield Chunk(covered, logprobs[local, tokens[covered]], entropy[local])
