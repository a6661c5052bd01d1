"""What the actors host. Each function runs in its actor's process, and imports only what that process needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import ray

from clawtree.actors.engine.pool import EnginePool
from clawtree.actors.engine.settings import EngineSettings
from clawtree.actors.engine.vllm.launch import Duty
from clawtree.actors.long_context import model_for_context
from clawtree.actors.models import Compute, fetch_model
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.support import open_sandboxes
from clawtree.core.sampling import Sampler
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.plan import run_coroutine
from clawtree.proxy.settings import SamplingSettings
from clawtree.proxy.token_backend import TokenBackend

if TYPE_CHECKING:
    from clawtree.actors.engine.weights import TrainableEngine
    from clawtree.actors.learner_worker import LearnerPlan, LearnerRank


def cuda_works() -> bool:
    import torch

    return torch.cuda.is_available()


def engine(model: str, settings: EngineSettings, compute: Compute, duty: Duty) -> "TrainableEngine":
    folder = model_for_context(model, duty.context)
    if settings.name == "vllm":
        from clawtree.actors.engine.vllm.engine import VllmEngine

        return VllmEngine(folder, settings, compute, duty)
    from clawtree.actors.engine.embedded import EmbeddedEngine

    return EmbeddedEngine(folder, settings, compute.dtype, compute.device, compute.threads())


def learner_rank(plan: "LearnerPlan", rank: int) -> "LearnerRank":
    from clawtree.actors.learner_worker import LearnerRank

    return LearnerRank(plan, rank, ray.util.get_node_ip_address())


def token_backend(
    model: str,
    renderer: str,
    engines: Sequence[Sampler],
    sampling: SamplingSettings,
    context: int,
    record_experts: bool,
) -> TokenBackend:
    from clawtree.proxy.family_renderer import load_renderer

    return TokenBackend(
        load_renderer(fetch_model(model, weights=False), model, renderer),
        EnginePool(engines),
        sampling,
        context,
        record_experts,
    )


def sandboxes(settings: SandboxSettings) -> Sandboxes:
    return run_coroutine(open_sandboxes(settings))
