"""Methods that are added to vLLM's workers. This file runs in vLLM's environment, and stands alone."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

_CPU_DIGEST_CHUNK = 1 << 16
_GPU_DIGEST_CHUNK = 1 << 24
_NCCL_WRAPPER = "vllm.distributed.device_communicators.pynccl_wrapper"
_WIDTHS = ("input_size_per_partition", "input_size", "embedding_dim")


class Extension:
    """The class that `--worker-extension-cls` mixes into each worker. `/collective_rpc` calls its methods."""

    def clawtree_sees(self: Any, path: str) -> dict[str, bool]:
        return {"sees": Path(path).exists()}

    def clawtree_nccl(self: Any) -> dict[str, int]:
        return {"version": import_module(_NCCL_WRAPPER).NCCLLibrary().ncclGetRawVersion()}

    def clawtree_watch(self: Any) -> None:
        """Note each tensor that the model is given, and each parameter that gets a value."""
        model = self.model_runner.get_model()
        given: dict[str, int] = {}
        loaded: set[str] = set()

        def noted(weights: Iterator[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
            for name, weight in weights:
                given[name] = digest(weight)
                yield name, weight

        def noting(weights: Iterator[tuple[str, Tensor]]) -> set[str]:
            names = type(model).load_weights(model, noted(weights))
            loaded.update(names)
            return names

        model.load_weights = noting
        self._clawtree_notes = given, loaded

    def clawtree_watched(self: Any) -> dict[str, Any]:
        """Stop watching. Return what was given, and the parameters that got no value, which vLLM would only log."""
        model = self.model_runner.get_model()
        given, loaded = self._clawtree_notes
        del model.load_weights
        return {"given": given, "missed": [name for name, _ in model.named_parameters() if name not in loaded]}

    def clawtree_load(self: Any, folder: str) -> None:
        self.reload_weights(weights_iterator=_read(Path(folder)))

    def clawtree_repack(self: Any) -> None:
        """Pack the weights again: a reload on a CPU keeps a tied head's old packed copy, and unpacks experts."""
        model = self.model_runner.get_model()
        head = getattr(model, "lm_head", None)
        if head is not None and hasattr(head, "cpu_linear") and head.weight.numel():
            head.quant_method.process_weights_after_loading(head)
        for layer in model.modules():
            if hasattr(layer, "w13_weight") and layer.w13_weight.device.type == "cpu":
                layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)

    def clawtree_digests(self: Any) -> dict[str, int]:
        """Return the digest of each weight that this worker computes with."""
        model = self.model_runner.get_model()
        tensors = dict(model.named_parameters())
        for name, layer in model.named_modules():
            if hasattr(layer, "cpu_linear") and not layer.weight.numel():  # Only a packed copy is left.
                width = next(getattr(layer, size) for size in _WIDTHS if hasattr(layer, size))
                tensors[f"{name}.weight"] = layer.cpu_linear(torch.eye(width, dtype=layer.weight.dtype), None, None)
        return {name: digest(tensor) for name, tensor in tensors.items()}

    def clawtree_adapter_digests(self: Any) -> dict[str, int]:
        """Return the digest of each layer of the adapter that was loaded last."""
        digests = {}
        for name, layer in _last_adapter(self.model_runner.lora_manager._adapter_manager).items():
            parts = [*layer.lora_a, *layer.lora_b] if layer.is_packed else [layer.lora_a, layer.lora_b]
            digests[name] = hash(tuple(digest(part) for part in parts if part is not None))
        return digests

    def clawtree_unused_adapter_layers(self: Any) -> dict[str, Any]:
        """Return the last adapter's layers whose names vLLM does not know, which it skips in silence."""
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


def digest(tensor: Tensor) -> int:
    """Return a tensor's checksum, computed on its own device. It changes with any bit, and not with the device."""
    total = 0
    bits = tensor.detach().reshape(-1).view({1: torch.int8, 2: torch.int16}.get(tensor.element_size(), torch.int32))
    chunks = bits.split(_CPU_DIGEST_CHUNK if bits.is_cpu else _GPU_DIGEST_CHUNK)
    odd = 2 * torch.arange(len(chunks[0]), device=bits.device) + 1
    for chunk in chunks:
        total += int((chunk * odd[: len(chunk)]).sum())
        odd += 2 * len(odd)
    return total % 2**63
