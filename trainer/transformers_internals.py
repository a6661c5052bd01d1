"""The undocumented parts of transformers that Clawtree uses. No other module may name one.

Supported: transformers>=5.27,<5.28, as pyproject.toml says. Before raising the bound, run tests/trainer/model,
tests/trainer/test_trainer.py and tests/actors/learner.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import convert_and_load_state_dict_in_model, revert_weight_conversion
from transformers.integrations.moe import ExpertsInterface, grouped_mm_experts_forward
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import LoadStateDictConfig

ExpertsForward = Callable[[Any, Tensor, Tensor, Tensor], Tensor]
"""A function from an experts module, the hidden states, the chosen experts and their weights to its output."""

_SOFTMAX_ROUTERS = ("Qwen3MoeTopKRouter", "Qwen3_5MoeTopKRouter", "Qwen3VLMoeTextTopKRouter")


def is_decoder_layer(module: nn.Module) -> bool:
    """Tell whether a module is one whole layer: the unit of activation checkpointing, and of FSDP."""
    return isinstance(module, GradientCheckpointingLayer)


def attention_implementation(config: Any) -> str:
    return config._attn_implementation


def is_softmax_router(module: nn.Module) -> bool:
    """Tell whether a module is a router that returns its logits, its top-k softmax weights and its chosen experts."""
    return type(module).__name__ in _SOFTMAX_ROUTERS


def grouped_experts_forward(module: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Run all of a layer's experts in grouped matrix products."""
    return grouped_mm_experts_forward(module, hidden, chosen, weights)


def register_experts_implementation(name: str, forward: ExpertsForward) -> None:
    ExpertsInterface.register(name, forward)


def set_experts_implementation(model: Any, name: str) -> None:
    model.config._experts_implementation = name


def load_from_slices(model: Any, slices: dict[str, Any], dtype: torch.dtype) -> None:
    """Fill an empty model from safetensors slices, converting the files' names and expert layout to the model's.

    A sharded parameter reads only this rank's rows.
    """
    mapping: Any = get_model_conversion_mapping(model)
    convert_and_load_state_dict_in_model(model, slices, LoadStateDictConfig(dtype=dtype, weight_mapping=mapping))


def to_file_layout(model: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert some of a model's tensors to the names and the expert layout that its family's files have."""
    model._weight_conversions = None  # Use its own names, also if it was loaded as the text part of a larger model.
    return revert_weight_conversion(model, tensors)
