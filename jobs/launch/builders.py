"""Building what the actors host. Each function runs in its actor's process, and imports only what that one needs."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import ray

from clawtree.actors.engine.pool import EnginePool
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.sandbox.kinds import SandboxKind
from clawtree.actors.sandbox.selection import open_sandboxes
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.open_files import allow_open_files
from clawtree.core.registry import Entry
from clawtree.core.sampling import Sampler
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.plan.plan import run_coroutine
from clawtree.proxy.backends.token import TokenBackend
from clawtree.proxy.hidden_imports import without_torch
from clawtree.proxy.settings import SamplingSettings

if TYPE_CHECKING:
    from clawtree.actors.engine.metered import MeteredEngine
    from clawtree.actors.learner.learner import Learner
    from clawtree.actors.learner.plan import LearnerPlan
    from clawtree.actors.learner.worker import LearnerWorker

FILES_PER_SANDBOX = 12


def cuda_works() -> bool:
    """Return whether PyTorch can use this machine's GPUs. Another process asks, so that the driver imports none."""
    check = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-P", "-c", check], stderr=subprocess.DEVNULL, check=False).returncode == 0


def learner(plan: "LearnerPlan", engines: Sequence["MeteredEngine"], workers: Sequence["LearnerWorker"]) -> "Learner":
    from clawtree.actors.learner.learner import Learner

    return Learner(plan, engines, workers)


def learner_worker(model: ModelSource, plan: "LearnerPlan", rank: int) -> "LearnerWorker":
    """Build one rank of the learner, on this node's copy of the model."""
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
    """Build the proxy's backend that samples from the run's engines. It fetches the tokenizer, and no weights."""
    from clawtree.proxy.rendering.family_renderer import load_renderer

    with without_torch():
        loaded = load_renderer(fetch_model(model.here(weights=False), weights=False), model.name, renderer)
    return TokenBackend(loaded, EnginePool(engines), sampling, context, record_experts)


def sandboxes(
    settings: SandboxSettings, slots: int, hidden: Sequence[Path] = (), kind: Entry[SandboxKind] | None = None
) -> Sandboxes:
    """Open a node's sandboxes, in which the `hidden` paths cannot be seen. `kind` carries a user's own file there."""
    allow_open_files(FILES_PER_SANDBOX * slots, f"an actor with {slots} sandboxes")
    return run_coroutine(open_sandboxes(settings, hidden, kind))
