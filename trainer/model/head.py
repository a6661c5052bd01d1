"""Reading a model's hidden states, only on the rows that predict a sampled token."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from clawtree.trainer.forest.masks import TargetMasks
from clawtree.trainer.model.loading import logits_of

CHUNK_ROWS = 1024
_FORBIDDEN = -1e30
"""The logit of a token outside a mask. It is finite, so that the token adds 0 to the entropy and not NaN."""


class Head(Protocol):
    """What turns the hidden states into each target's outputs."""

    def __call__(
        self, model: Any, hidden: Tensor, rows: Tensor, tokens: Tensor, masks: TargetMasks | None, is_leaf: bool
    ) -> Tensor:
        """Return [targets, outputs]. With no target it still touches its weights, as every rank must.

        `is_leaf` says that no other pass runs between this one's forward and backward runs.
        """


@dataclass(frozen=True)
class LogprobHead:
    """The head that gives each target's log-probability and entropy, under the mask that it was sampled under.

    Logits are computed only for the targets' rows, and only one chunk's exist at a time: the backward run computes them
    again, but for a leaf pass's last chunk, with which it begins. A row that several targets share gets its logits once
    for each of their masks.
    """

    temperature: float
    chunk_rows: int = CHUNK_ROWS
    entropy_gradient: bool = False

    def __call__(
        self,
        model: Any,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        masks: TargetMasks | None = None,
        is_leaf: bool = False,
    ) -> Tensor:
        if masks is None:
            rows, row_of_target = rows.unique(return_inverse=True)
        else:
            pairs, row_of_target = torch.stack([rows, masks.indices]).unique(dim=1, return_inverse=True)
            rows = pairs[0]
            masks = TargetMasks(masks.table, pairs[1])
        outputs = hidden.new_empty(len(tokens), 2, dtype=torch.float32)
        chunks = hidden[rows.to(hidden.device)].split(self.chunk_rows)
        for index, chunk in enumerate(chunks):
            covered = (row_of_target // self.chunk_rows == index).nonzero()[:, 0]
            picks = torch.stack([row_of_target[covered] % self.chunk_rows, tokens[covered]]).to(hidden.device)
            own_masks = masks and masks.at(slice(index * self.chunk_rows, (index + 1) * self.chunk_rows))
            if is_leaf and chunk is chunks[-1]:
                outputs[covered] = self._score(model, chunk, picks, own_masks)
            else:
                outputs[covered] = checkpoint(self._score, model, chunk, picks, own_masks, use_reentrant=False)
        return outputs

    def _score(self, model: Any, hidden: Tensor, picks: Tensor, masks: TargetMasks | None) -> Tensor:
        """Return the log-probability and the entropy for `picks`, which holds the targets' rows and their tokens."""
        logits = logits_of(model, hidden)
        if self.temperature != 1:
            logits = logits / self.temperature
        if masks:
            logits.masked_fill_(masks.forbidden(logits.shape[1], logits.device), _FORBIDDEN)
        logprobs = logits.log_softmax(-1)
        del logits
        picked = logprobs[picks[0], picks[1]]
        if self.entropy_gradient:
            entropy = -(logprobs.exp() * logprobs).sum(-1)
        else:  # On a CPU, `exp` is ten times as slow as `softmax` where it underflows.
            entropy = -logprobs.detach().softmax(-1).mul_(logprobs.detach()).sum(-1)
        return torch.stack([picked, entropy[picks[0]]], dim=1)


def policy_head(temperature: float, entropy_gradient: bool) -> LogprobHead:
    """Return the trained policy's head. The entropy's gradient doubles the copies of the logits, so chunks halve."""
    return LogprobHead(temperature, CHUNK_ROWS // 2 if entropy_gradient else CHUNK_ROWS, entropy_gradient)


def value_head(
    model: Any, hidden: Tensor, rows: Tensor, tokens: Tensor, masks: TargetMasks | None = None, is_leaf: bool = False
) -> Tensor:
    """Return the value of the state in which each target was sampled, from an output layer of width 1."""
    layer = model.get_output_embeddings()
    return (hidden[rows.to(hidden.device)].float() * layer.weight.float()).sum(1, keepdim=True) + layer.bias.float()
