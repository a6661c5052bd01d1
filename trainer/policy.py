"""A model on a forest: the log-probabilities of its targets, and the gradient of a loss over them."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from clawtree.trainer.forest import Forest
from clawtree.trainer.head import CHUNK_ROWS, Chunk, score_targets
from clawtree.trainer.model import hidden_states
from clawtree.trainer.tree_attention import BLOCK_TOKENS, TreeAttention


class Policy:
    """`dtype` is the precision of the computation. The weights keep their own."""

    def __init__(
        self,
        model: PreTrainedModel,
        temperature: float,
        dtype: str = "float32",
        *,
        recompute: bool = False,
        block_tokens: int = BLOCK_TOKENS,
        chunk_rows: int = CHUNK_ROWS,
    ) -> None:
        self.model = model
        self._temperature = temperature
        self._dtype = getattr(torch, dtype)
        self._block_tokens = block_tokens
        self._chunk_rows = chunk_rows
        if recompute:
            model.activation_checkpointing_enable()
            for layer in model.modules():
                # Layers recompute only in training mode. Their children stay out of it, so dropout stays off.
                layer.training = isinstance(layer, GradientCheckpointingLayer)

    @torch.no_grad()
    def logprobs(self, forest: Forest) -> Tensor:
        result = torch.empty(len(forest.targets.rows), device=self.model.device)
        for chunk in self._chunks(self._hidden(forest), forest):
            result[chunk.targets] = chunk.logprobs
        return result

    def backward(self, forest: Forest, loss_of: Callable[[Chunk], Tensor]) -> None:
        """Add the gradient of the summed chunk losses. Only one chunk's logits exist at a time."""
        hidden = self._hidden(forest)
        head_input = hidden.detach().requires_grad_()
        for chunk in self._chunks(head_input, forest):
            loss_of(chunk).backward()
        hidden.backward(head_input.grad)

    def _hidden(self, forest: Forest) -> Tensor:
        if forest.media:
            raise ValueError("the forest holds media, and this policy reads only text")
        attend = TreeAttention(forest, self.model.device, self._block_tokens)
        with self._autocast():
            return hidden_states(self.model, forest.tokens, forest.positions, attend)

    def _chunks(self, hidden: Tensor, forest: Forest) -> Iterator[Chunk]:
        head: Any = self.model.get_output_embeddings()
        return score_targets(self._autocast()(head), hidden, forest.targets, self._temperature, self._chunk_rows)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16)
