"""What the actors host. Each function runs in its actor's process, and imports only what that process needs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.engine.colocation import ColocatedEngine
from clawtree.actors.engine.pool import EnginePool
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm.launch import EngineRole
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import Compute, fetch_model
from clawtree.actors.model_files.long_context import model_for_context
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.support import open_sandboxes
from clawtree.core.open_files import allow_open_files
from clawtree.core.sampling import Sampler
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.plan.plan import run_coroutine
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.settings import SamplingSettings

if TYPE_CHECKING:
    from clawtree.actors.learner.worker import LearnerPlan, LearnerWorker

FILES_PER_SANDBOX = 12


def cuda_works() -> bool:
    import torch

    return torch.cuda.is_available()


def engine(
    model: ModelSource, settings: EngineSettings, compute: Compute, role: EngineRole, url: str | None, key: str
) -> Any:
    from clawtree.actors.engine.cache_size import cache_gb

    folder = model_for_context(model.here(), role.context)
    settings = replace(settings, cache_gb=cache_gb(folder, settings, compute, role))
    built = _engine(folder, settings, compute, role, url, key)
    return ColocatedEngine(built, role.colocation.reply_timeout_s) if role.colocation else built


def _engine(
    folder: Path, settings: EngineSettings, compute: Compute, role: EngineRole, url: str | None, key: str
) -> Any:
    if settings.name == "vllm":
        from clawtree.actors.engine.vllm.attached import Address
        from clawtree.actors.engine.vllm.engine import VllmEngine

        return VllmEngine(folder, settings, compute, role, Address(url, key) if url else None)
    from clawtree.actors.engine.embedded.engine import EmbeddedEngine

    colocated = role.colocation is not None
    return EmbeddedEngine(folder, settings, compute.dtype, compute.device, compute.threads(), role.trained, colocated)


def learner_worker(model: ModelSource, plan: "LearnerPlan", rank: int) -> "LearnerWorker":
    from clawtree.actors.learner.worker import LearnerWorker

    return LearnerWorker(replace(plan, model=model.here()), rank, ray.util.get_node_ip_address())


def token_backend(
    model: ModelSource,
    renderer: str,
    engines: Sequence[Sampler],
    sampling: SamplingSettings,
    context: int,
    record_experts: bool,
) -> TokenBackend:
    from clawtree.proxy.rendering.family_renderer import load_renderer

    return TokenBackend(
        load_renderer(fetch_model(model.here(weights=False), weights=False), model.name, renderer),
        EnginePool(engines),
        sampling,
        context,
        record_experts,
    )


def devices(settings: DeviceSettings) -> DevicePool:
    return DevicePool(settings)


def sandboxes(settings: SandboxSettings, slots: int, hidden: Sequence[Path] = ()) -> Sandboxes:
    allow_open_files(FILES_PER_SANDBOX * slots, f"an actor with {slots} sandboxes")
    return run_coroutine(open_sandboxes(settings, hidden))
