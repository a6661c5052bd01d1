"""vLLM's entry in the table of engines."""

from contextlib import suppress

from clawtree.actors.engine.kinds import EngineKind
from clawtree.actors.engine.protocol import Engine, EngineSpec
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm import launch


def _build(spec: EngineSpec) -> Engine:
    from clawtree.actors.engine.vllm.engine import VllmEngine

    return VllmEngine(spec.model, spec.settings, spec.compute, spec.role, spec.address)


def _versions(settings: EngineSettings) -> dict[str, str]:
    with suppress(OSError):  # On a cluster, only the GPU nodes may have it.
        if version := launch.installed_version(launch.interpreter(settings)):
            return {"vllm": version}
    return {}


KIND = EngineKind(
    build=_build,
    check=launch.require_vllm,
    versions=_versions,
    published_weights=True,
    takes_adapters=True,
    nccl=True,
    starts_server=True,
    tensor_parallel=True,
    compact_kv_cache=True,
    fixed_kv_cache=True,
    sizes_own_kv_cache=True,
    sleeping_gpu_bytes=2 * 10**9,
    probe_prompt_tokens=160,
)
