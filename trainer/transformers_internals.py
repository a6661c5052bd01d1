"""The undocumented parts of transformers that Clawtree uses. No other module may name one.

Supported: transformers>=5.27,<5.28, as pyproject.toml says. Before raising the bound, run tests/trainer/model,
tests/trainer/test_trainer.py and tests/actors/learner.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    MergeModulelist,
    convert_and_load_state_dict_in_model,
    revert_weight_conversion,
)
from transformers.integrations.moe import ExpertsInterface, grouped_mm_experts_forward
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import LoadStateDictConfig
from transformers.utils.import_utils import is_flash_linear_attention_available

from clawtree.trainer.recurrent.recurrences import Convolution, DeltaRule, Mamba2Scan, Recur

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


def shard_and_load(model: Any, mesh: DeviceMesh, slices: dict[str, Any], dtype: torch.dtype) -> None:
    """Shard an empty model and fill it from safetensors slices, converting the files' names and expert layout.

    Only this rank's rows are read. A parameter whose conversion moves rows is left whole, since transformers would
    take the rank's share of each of its parts in the files, and join those.
    """
    # FSDP gives the model a new class, which transformers takes for custom code and so would not convert.
    mapping: Any = get_model_conversion_mapping(model)
    mixing = [each for each in mapping if not all(map(_keeps_rows, getattr(each, "operations", None) or []))]
    targets = [pattern.strip("^$") for each in mixing for pattern in each.target_patterns]
    left_whole = {weight for name, weight in model.named_parameters() if any(target in name for target in targets)}
    fully_shard(model, mesh=mesh, ignored_params=left_whole)
    convert_and_load_state_dict_in_model(model, slices, LoadStateDictConfig(dtype=dtype, weight_mapping=mapping))


def _keeps_rows(operation: Any) -> bool:
    """Tell whether a conversion of one rank's rows gives that rank's rows of the converted tensor."""
    dimensions = [getattr(operation, name) for name in ("dim", "dim0", "dim1") if hasattr(operation, name)]
    return isinstance(operation, MergeModulelist) or min(dimensions, default=0) > 0


def to_file_layout(model: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert some of a model's tensors to the names and the expert layout that its family's files have."""
    model._weight_conversions = None  # Use its own names, also if it was loaded as the text part of a larger model.
    return revert_weight_conversion(model, tensors)


@dataclass
class RecurrentCalls:
    """The keyword argument `recurrent` of a forward call, which leads a model's recurrent layers to `recur`."""

    recur: Recur
    layer: int = -1
    """The layer of the latest convolution. The delta rule is not told its layer, and always follows one."""


def lacks_gpu_kernels(model: Any) -> bool:
    """Tell whether the model's delta rule would run on a GPU as transformers' slow reference code."""
    has_delta_rule = hasattr(sys.modules[type(model).__module__], "torch_chunk_gated_delta_rule")
    return has_delta_rule and model.device.type == "cuda" and not is_flash_linear_attention_available()


def route_recurrent_layers(model: Any) -> None:
    """Wrap the functions through which the model's family convolves and scans, in that family's module.

    A forward call without `recurrent` is left as it was.
    """
    for name in {type(module).__module__ for module in model.modules()}:
        family = sys.modules[name]
        for function, wrapper in _RECURRENT_FUNCTIONS.items():
            original = getattr(family, function, None)
            if original and not isinstance(original, partial):
                setattr(family, function, partial(_route, family, original, wrapper))


def _route(
    family: Any,
    original: Callable[..., Any],
    wrapper: Callable[..., Any],
    *arguments: Any,
    recurrent: RecurrentCalls | None = None,
    **options: Any,
) -> Any:
    if recurrent is None:
        return original(*arguments, **options)
    return wrapper(recurrent, family, original, *arguments, **options)


def _convolution(
    calls: RecurrentCalls,
    family: Any,
    original: Callable[..., Tensor],
    layer: nn.Conv1d,
    hidden: Tensor,
    cache: None,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **unused: Any,
) -> Tensor:
    calls.layer = layer_idx
    convolution = Convolution(layer, lambda joined: original(layer, joined, None, layer_idx, activation=activation))
    return calls.recur((layer_idx, "convolution", state_idx), convolution, [hidden[0].T]).T[None]


def _delta_rule(
    calls: RecurrentCalls,
    family: Any,
    original: Callable[..., Any],
    *query_key_value: Tensor,
    g: Tensor,
    beta: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **unused: Any,
) -> tuple[Tensor, None]:
    def named(rule: Callable[..., Any], *inputs: Tensor, **options: Any) -> Any:
        # The two kernels of flash-linear-attention take their other arguments in different orders.
        *first, decay, step = inputs
        return rule(*first, g=decay, beta=step, use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel, **options)

    packs = g.is_cuda and is_flash_linear_attention_available()
    rule = DeltaRule(
        chunked=partial(named, original),
        stepwise=partial(named, family.torch_recurrent_gated_delta_rule),
        packs=packs,
    )
    inputs = [each[0] for each in (*query_key_value, g, beta)]
    return calls.recur((calls.layer, "scan", 0), rule, inputs)[None], None


def _mamba2_scan(
    calls: RecurrentCalls,
    family: Any,
    original: Callable[..., Tensor],
    mixer: Any,
    hidden: Tensor,
    into_state: Tensor,
    out_of_state: Tensor,
    steps: Tensor,
    cache: None,
    **unused: Any,
) -> Tensor:
    inputs = [each[0] for each in (hidden, steps, into_state, out_of_state)]
    return calls.recur((mixer.layer_idx, "scan", 0), Mamba2Scan(mixer, family.mamba2_chunk_scan), inputs)[None]


_RECURRENT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolution,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "mamba2_scan_forward": _mamba2_scan,
}
