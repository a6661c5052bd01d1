"""A model set up for the learner: as a policy, a critic or a frozen reference such as a teacher, whole or sharded."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from clawtree.trainer.attention.kernel_choice import attention_shapes, choose_kernels
from clawtree.trainer.attention.kernels import AttentionShape, Kernel
from clawtree.trainer.model import lora, sharding
from clawtree.trainer.model.experts import Routers, use_grouped_kernels
from clawtree.trainer.model.loading import load_model, set_attention, text_config
from clawtree.trainer.model.packing import choose_attention
from clawtree.trainer.model.ranks import Ranks, local
from clawtree.trainer.settings import LearnerSettings
from clawtree.trainer.transformers_internals import attention_implementation, is_decoder_layer

log = logging.getLogger(__name__)

T = TypeVar("T")
Role = Literal["policy", "critic", "reference"]


@dataclass(frozen=True)
class Placement:
    """The device, precision and ranks of a model."""

    device: str = "cpu"
    dtype: str = "float32"
    """The precision of the computation, and of frozen weights. Trained ones are float32."""
    ranks: Ranks = field(default_factory=Ranks)


class PolicyModel(nn.Module):
    """A transformers model with its adapters, shards and attention kernels.

    This is the root that FSDP hooks, so whatever uses the model's weights runs as `network(computation)`. A critic and
    a frozen copy take their kind of attention from the policy, which is given as `like`.
    """

    def __init__(
        self,
        source: str | Path,
        role: Role,
        settings: LearnerSettings,
        placement: Placement,
        seed: int = 0,
        like: "PolicyModel | None" = None,
    ) -> None:
        super().__init__()
        self.placement = placement
        ranks = placement.ranks
        is_frozen = role == "reference"
        uses_lora = settings.lora_rank is not None and not is_frozen
        dtype = placement.dtype if uses_lora or is_frozen else "float32"
        log.debug("Loading the %s from %s in %s, for %s", role, source, dtype, placement)
        self.model: Any
        if ranks.size == 1:
            self.model = load_model(source, dtype, placement.device)
        else:
            self.model = sharding.empty_model(source, dtype)
        self.model.requires_grad_(not is_frozen)
        use_grouped_kernels(self.model)
        self.routers = Routers(self.model)
        new = self._add_parameters(role, settings if uses_lora else None)
        if ranks.size > 1:
            mesh = sharding.shard(self, ranks, placement.device, placement.dtype)
            sharding.load_shards(self.model, source, dtype, mesh, new)
        for name in new:
            parameter = self.model.get_parameter(name)
            ranks.fill(local(parameter), lora.initial_value(name, parameter.shape, seed), len(parameter))

        self.fallback_reason = self._set_attention(like)
        """Why the forest cannot train this model exactly, so that it trains on chains. Usually `None`."""
        log.debug("The %s's reason to train on chains: %s", role, self.fallback_reason)
        self.kernels: dict[AttentionShape, type[Kernel]] = {}
        """The forest's attention kernel for each shape that the model's layers have."""
        if not self.fallback_reason:
            with torch.no_grad():
                self.kernels = choose_kernels(self(lambda: attention_shapes(self.model)).values())
        if settings.recompute and not is_frozen:
            self.model.activation_checkpointing_enable()
            for module in self.model.modules():
                # Layers recompute only in training mode. Their children stay out of it, so dropout stays off.
                module.training = is_decoder_layer(module)

    def forward(self, computation: Callable[[], T]) -> T:
        mixed = self.placement.dtype == "bfloat16"
        with torch.autocast(self.placement.device, torch.bfloat16, enabled=mixed):
            return computation()

    def trained(self) -> dict[str, Tensor]:
        """Return the parameters that are trained, by name."""
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def _set_attention(self, like: "PolicyModel | None") -> str | None:
        """Switch to the forest's attention, or return why the model cannot use it."""
        if like:
            set_attention(self.model, attention_implementation(text_config(like.model)))
            return like.fallback_reason
        choose_without_autocast = torch.autocast(self.placement.device, enabled=False)(choose_attention)
        with torch.no_grad():
            return self(lambda: choose_without_autocast(self.model))

    def _add_parameters(self, role: Role, adapters: LearnerSettings | None) -> set[str]:
        """Add any adapters and value head. Return their parameters' names, which the model's files lack."""
        if adapters:
            lora.add_adapters(self.model, adapters)
        new = set(self.trained()) if adapters else set()
        if role == "critic":
            head = nn.Linear(self.model.get_output_embeddings().in_features, 1, device=self.model.device)
            self.model.set_output_embeddings(head)
            new |= {name for name, weight in self.trained().items() if weight is head.weight or weight is head.bias}
        return new
