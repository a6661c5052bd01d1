"""Reading a model's hidden states, only on the rows that predict a sampled token."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from clawtree.trainer.model import logits_of

CHUNK_ROWS = 1024


class Head(Protocol):
    def __call__(self, model: Any, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Return [targets, outputs]. With no target it still touches its weights, as every rank must."""


@dataclass(frozen=True)
class LogprobHead:
    """Each target's log-probability, and the entropy at its row.

    Only one chunk's logits exist at a time: the backward pass computes them again. A row that several targets share
    gets its logits once.
    """

    temperature: float
    chunk_rows: int = CHUNK_ROWS

    def __call__(self, model: Any, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        rows, row_of_target = rows.unique(return_inverse=True)
        outputs = hidden.new_empty(len(tokens), 2, dtype=torch.float32)
        for index, chunk in enumerate(hidden[rows.to(hidden.device)].split(self.chunk_rows)):
            covered = (row_of_target // self.chunk_rows == index).nonzero()[:, 0]
            picks = torch.stack([row_of_target[covered] % self.chunk_rows, tokens[covered]]).to(hidden.device)
            outputs[covered] = checkpoint(self._score, model, chunk, picks, use_reentrant=False)
        return outputs

    def _score(self, model: Any, hidden: Tensor, picks: Tensor) -> Tensor:
        logprobs = (logits_of(model, hidden) / self.temperature).log_softmax(-1)
        picked = logprobs[picks[0], picks[1]]
        with torch.no_grad():
            entropy = -logprobs.exp().mul_(logprobs).sum(-1)
        return torch.stack([picked, entropy[picks[0]]], dim=1)


def value_head(model: Any, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """The value of the state in which each target was sampled, from an output layer of width 1."""
    layer = model.get_output_embeddings()
    return (hidden[rows.to(hidden.device)].float() * layer.weight.float()).sum(1, keepdim=True) + layer.bias.float()
