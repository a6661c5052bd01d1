"""Sizing an engine's KV cache from the context, and from what else lies on its GPU."""

import math
from pathlib import Path

import torch

from clawtree.actors.engine.kinds import EngineKind
from clawtree.actors.engine.protocol import EngineRole
from clawtree.actors.engine.settings import CPU_CACHE_GB, GPU_UTILISATION, EngineSettings
from clawtree.actors.model_files.local import Compute, read_config, weight_shapes
from clawtree.core.errors import require
from clawtree.core.kv_size import kv_numbers_per_token

GIB = 2**30
WORKING_SHARE = 0.1
"""The share of a GPU for the engine's activations and CUDA graphs, and for the learner's probe and checkpoint."""
_BLOCK_SLACK = 1.05
"""vLLM hands its cache out in whole blocks, and keeps one back."""


def cache_gb(
    kind: EngineKind, model: Path, settings: EngineSettings, compute: Compute, role: EngineRole
) -> float | None:
    """Return the size of the KV cache of an engine in this process, or `None` to leave that to the engine."""
    if compute.device == "cpu" and kind.fixed_kv_cache and not settings.cache_gb:
        request = _request_bytes(kind, model, settings, compute.dtype, role.context)
        return max(CPU_CACHE_GB, math.ceil(request / GIB))
    if compute.device == "cpu" or (kind.sizes_own_kv_cache and not role.colocation):
        return settings.cache_gb
    if not role.colocation:
        free, _ = torch.cuda.mem_get_info()
        return gpu_cache_gb(kind, model, settings, compute.dtype, role.context, gpu=free)
    # What is free depends on whether the learner has loaded yet, or is in a step.
    total = torch.cuda.get_device_properties(0).total_memory
    learner_gb = role.colocation.learner_gb
    return gpu_cache_gb(kind, model, settings, compute.dtype, role.context, gpu=total, learner_gb=learner_gb)


def gpu_cache_gb(
    kind: EngineKind, model: Path, settings: EngineSettings, dtype: str, context: int, gpu: int, learner_gb: float = 0
) -> float:
    """Return the size of the KV cache on a GPU of `gpu` bytes, of which an idle learner holds `learner_gb`."""
    request = _request_bytes(kind, model, settings, dtype, context)
    # A cache that can grow may be smaller than one request of full length.
    least = request if kind.fixed_kv_cache else 1
    if settings.cache_gb:
        require(
            settings.cache_gb * GIB >= least,
            f"engine.cache_gb={settings.cache_gb:g} cannot hold one request of context={context}, which takes "
            f"{request / GIB:.1f} GB; raise it, or leave it out",
        )
        return settings.cache_gb
    parameters = sum(map(math.prod, weight_shapes(model).values()))
    weights = parameters * getattr(torch, dtype).itemsize / settings.tensor_parallel
    room = gpu * (GPU_UTILISATION - WORKING_SHARE) - weights - learner_gb * 1e9
    require(
        room >= least,
        f"a GPU of {gpu / GIB:.0f} GB has room for {max(room, 0) / GIB:.1f} GB of KV cache beside the weights, and one "
        f"request of context={context} takes {request / GIB:.1f} GB; lower context, use a smaller model, "
        "learner.lora_rank or more GPUs, or set engine.cache_gb yourself",
    )
    return min(room, request * settings.max_batch) / GIB


def _request_bytes(kind: EngineKind, model: Path, settings: EngineSettings, dtype: str, context: int) -> float:
    """Return the bytes of the keys and values of one request of full length, on each of the engine's GPUs."""
    numbers = kv_numbers_per_token(read_config(model), compact=kind.compact_kv_cache, shards=settings.tensor_parallel)
    return _BLOCK_SLACK * context * numbers * getattr(torch, dtype).itemsize
