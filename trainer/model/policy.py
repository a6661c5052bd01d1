"""A model set up for the learner: as a policy, a critic or a frozen reference, whole or sharded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from clawtree.trainer.attention.kernel_choice import attention_shapes, choose_kernels
from clawtree.trainer.attention.kernels import AttentionShape, Kernel
from clawtree.trainer.model import lora, sharding
from clawtree.trainer.model.experts import Routers, use_grouped_kernels
from clawtree.trainer.model.loading import choose_attention, load_model, set_attention, text_config
from clawtree.trainer.model.ranks import Ranks, local
from clawtree.trainer.settings import LearnerSettings

T = TypeVar("T")
Role = Literal["policy", "critic", "reference"]


@dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    dtype: str = "float32"
    """The precision of the computation, and of frozen weights. Trained ones are float32."""
    ranks: Ranks = field(default_factory=Ranks)


class PolicyModel(nn.Module):
    """The root that FSDP hooks. Whatever uses the model's weights runs as `network(computation)`."""

    def __init__(
        self,
        source: str | Path,
        role: Role,
        settings: LearnerSettings,
        placement: Placement,
        seed: int = 0,
        like: "PolicyModel | None" = None,
    ) -> None:
        """A critic and a reference take their kind of attention from the policy, given as `like`."""
        super().__init__()
        self.placement = placement
        ranks, adapted = placement.ranks, settings.lora_rank is not None and role != "reference"
        dtype = placement.dtype if adapted or role == "reference" else "float32"
        self.model: Any = (
            load_model(source, dtype, placement.device) if ranks.size == 1 else sharding.empty_model(source, dtype)
        )
        self.model.requires_grad_(role != "reference")
        use_grouped_kernels(self.model)
        self.routers = Routers(self.model)
        new = self._extend(role, settings if adapted else None)
        if ranks.size > 1:
            mesh = sharding.shard(self, ranks, placement.device, placement.dtype)
            sharding.load_shards(self.model, source, dtype, mesh, new)
        for name in new:
            parameter = self.model.get_parameter(name)
            ranks.fill(local(parameter), lora.initial_value(name, parameter.shape, seed), len(parameter))

        self.fallback_reason: str | None = like.fallback_reason if like else None
        """Set for a model that the forest cannot train exactly."""
        if like:
            set_attention(self.model, text_config(like.model)._attn_implementation)
        else:
            unmixed = torch.autocast(placement.device, enabled=False)(choose_attention)
            with torch.no_grad():
                self.fallback_reason = self(lambda: unmixed(self.model))
        self.kernels: dict[AttentionShape, type[Kernel]] = {}
        """The forest's attention kernel for each shape that the model's layers have."""
        if not self.fallback_reason:
            with torch.no_grad():
                self.kernels = choose_kernels(self(lambda: attention_shapes(self.model)).values())
        if settings.recompute and role != "reference":
            self.model.activation_checkpointing_enable()
            for layer in self.model.modules():
                # Layers recompute only in training mode. Their children stay out of it, so dropout stays off.
                layer.training = isinstance(layer, GradientCheckpointingLayer)

    def forward(self, computation: Callable[[], T]) -> T:
        mixed = self.placement.dtype == "bfloat16"
        with torch.autocast(self.placement.device, torch.bfloat16, enabled=mixed):
            return computation()

    def trained(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def _extend(self, role: Role, adapters: LearnerSettings | None) -> set[str]:
        """Return the names of the parameters that the model's files do not hold."""
        if adapters:
            lora.add_adapters(self.model, adapters)
        new = set(self.trained()) if adapters else set()
        if role == "critic":
            head = nn.Linear(self.model.get_output_embeddings().in_features, 1, device=self.model.device)
            self.model.set_output_embeddings(head)
            new |= {name for name, weight in self.trained().items() if weight is head.weight or weight is head.bias}
        return new
