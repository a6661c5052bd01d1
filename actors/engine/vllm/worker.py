"""Methods that are added to vLLM's workers. This file is copied into vLLM's environment, and stands alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

_DIGEST_CHUNK = 1 << 24
_WIDTHS = ("input_size_per_partition", "input_size", "embedding_dim")


class Extension:
    def clawtree_load(self: Any, folder: str) -> dict[str, Any]:
        """Return the parameters that got no value, which vLLM would only log."""
        model, loaded = self.model_runner.get_model(), set()
        load_weights = model.load_weights

        def noting(weights: Iterator[tuple[str, Tensor]]) -> set[str]:
            loaded.update(load_weights(weights))
            return loaded

        model.load_weights = noting
        try:
            self.reload_weights(weights_iterator=_read(Path(folder)))
        finally:
            del model.load_weights
        return {"missed": [name for name, _ in model.named_parameters() if name not in loaded]}

    def clawtree_repack(self: Any) -> None:
        """On the CPU back end, a reload keeps the old packed copy of a tied head, and leaves experts unpacked."""
        model = self.model_runner.get_model()
        head = getattr(model, "lm_head", None)
        if head is not None and hasattr(head, "cpu_linear") and head.weight.numel():
            head.quant_method.process_weights_after_loading(head)
        for layer in model.modules():
            if hasattr(layer, "w13_weight") and layer.w13_weight.device.type == "cpu":
                layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)

    def clawtree_digests(self: Any) -> dict[str, int]:
        model = self.model_runner.get_model()
        tensors = dict(model.named_parameters())
        for name, layer in model.named_modules():
            if hasattr(layer, "cpu_linear") and not layer.weight.numel():  # Only a packed copy is left.
                width = next(getattr(layer, size) for size in _WIDTHS if hasattr(layer, size))
                tensors[f"{name}.weight"] = layer.cpu_linear(torch.eye(width, dtype=layer.weight.dtype), None, None)
        return {name: _digest(tensor) for name, tensor in tensors.items()}

    def clawtree_adapter_digests(self: Any) -> dict[str, int]:
        """Of the adapter that was loaded last."""
        digests = {}
        for name, layer in _last_adapter(self.model_runner.lora_manager._adapter_manager).items():
            parts = [*layer.lora_a, *layer.lora_b] if layer.is_packed else [layer.lora_a, layer.lora_b]
            digests[name] = hash(tuple(_digest(part) for part in parts if part is not None))
        return digests

    def clawtree_unused_adapter_layers(self: Any) -> dict[str, Any]:
        """vLLM passes in silence over a layer whose name it does not know."""
        manager = self.model_runner.lora_manager._adapter_manager
        return {"unused": [name for name in _last_adapter(manager) if name not in manager.modules]}


def _last_adapter(manager: Any) -> dict[str, Any]:
    adapters = manager.list_adapters()
    return adapters[max(adapters)].loras if adapters else {}


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)


def _digest(tensor: Tensor) -> int:
    """Computed where the tensor lies. It changes with any bit."""
    total = 0
    bits = tensor.detach().reshape(-1).view({1: torch.int8, 2: torch.int16}.get(tensor.element_size(), torch.int32))
    for chunk in bits.split(_DIGEST_CHUNK):
        odd = 2 * torch.arange(len(chunk), device=chunk.device) + 1
        total = hash((total, int((chunk * odd).sum())))
    return total
