"""Low-rank adapters, through peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from clawtree.core.errors import require
from clawtree.core.seeds import derive_seed
from clawtree.trainer.model.ranks import local, whole
from clawtree.trainer.settings import LearnerSettings

_ADAPTER = "default"
_MAMBA_FAMILIES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
"""peft refuses to adapt their `out_proj`, which a fused kernel may read directly."""


def add_adapters(model: Any, settings: LearnerSettings) -> None:
    """Add adapters, and freeze the model's own weights. The adapters are float32, whatever those are."""
    assert settings.lora_rank is not None
    head = model.get_output_embeddings()
    paths = [name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module is not head]
    if model.config.model_type in _MAMBA_FAMILIES:
        paths = [path for path in paths if not path.endswith(".out_proj")]
    known = sorted({path.rpartition(".")[2] for path in paths})
    targets = settings.lora_targets or known
    for name in targets:
        require(name in known, f"learner.lora_targets has {name}, which the model lacks; it has: {', '.join(known)}")
    # Whole paths, since peft takes a bare `up_proj` to mean the fused experts as well.
    paths = [path for path in paths if path.rpartition(".")[2] in targets]
    config = LoraConfig(
        r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules=paths, task_type="CAUSAL_LM"
    )
    inject_adapter_in_model(config, model, _ADAPTER)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    model.eval()


def initial_value(name: str, shape: torch.Size, seed: int) -> Tensor:
    """Return a new parameter's first value, which is the same on every rank and at every world size.

    An adapter's A matrix is drawn as in peft. All else starts at zero.
    """
    if ".lora_A." not in name:
        return torch.zeros(shape)
    bound = shape[1] ** -0.5
    return torch.empty(shape).uniform_(-bound, bound, generator=torch.Generator().manual_seed(derive_seed(seed, name)))


def base_name(name: str) -> str:
    """Return what a parameter is called in the model without adapters."""
    return name.replace(".base_layer.", ".")


def stored_name(name: str) -> str:
    """Return what an adapter's parameter is called in peft's files."""
    return f"base_model.model.{name.replace(f'.{_ADAPTER}.', '.')}"


def merged_weights(model: nn.Module, dtype: torch.dtype = torch.float32) -> Iterator[tuple[str, Tensor]]:
    """Yield the plain model's parameters, whole, with any adapters added in.

    Shards are cast to `dtype` before they are gathered, which halves the traffic in bfloat16.
    """
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            continue
        weight = whole(parameter, local(parameter).to(dtype))
        if name.endswith(".base_layer.weight"):
            layer: Any = model.get_submodule(name.removesuffix(".base_layer.weight"))
            down = whole(layer.lora_A[_ADAPTER].weight)
            up = whole(layer.lora_B[_ADAPTER].weight)
            weight = torch.addmm(weight.float(), up, down, alpha=layer.scaling[_ADAPTER]).to(dtype)
        yield base_name(name), weight


@contextmanager
def adapters_off(model: nn.Module) -> Iterator[None]:
    """Switch the adapters off, by scaling them to zero. peft's own switch freezes them, behind FSDP's back."""
    layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
    for layer in layers:
        layer.set_scale(_ADAPTER, 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale(_ADAPTER, 1)
