"""Everything that is checked and resolved before Ray starts."""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from clawtree.actors.engine.vllm.launch import interpreter, require_vllm
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.launch import HarnessKind
from clawtree.actors.long_context import scaled_config
from clawtree.actors.models import context_length, fetch_model, is_quantised
from clawtree.actors.sandbox.layout import is_visible
from clawtree.actors.sandbox.support import choose_kind, require_kind
from clawtree.bench.sources import load_tasks, resolve_source
from clawtree.bench.task import TaskSet
from clawtree.core.disk import user_path
from clawtree.core.errors import InputError, require
from clawtree.core.mirror import Mirror
from clawtree.core.run_folder import RunFolder
from clawtree.jobs.recipe import flat_settings, load_settings
from clawtree.jobs.settings import DEFAULT_MODEL, Settings
from clawtree.proxy.endpoint_backend import KEY_VARIABLE, Endpoint

T = TypeVar("T")
Job = Literal["train", "eval", "serve"]
ASSUMED_CONTEXT = 131_072
LOW_ADAPTER_LR = 5e-6
_FIXED = (
    "model",
    "context",
    "seed",
    "tasks",
    "harness",
    "sandbox.image",
    "sampling",
    "endpoint",
    "algorithm.name",
    "proxy.renderer",
    "learner.lora_rank",
    "learner.lora_alpha",
    "learner.lora_targets",
)
"""With other values of these, a resumed run would mix scores, weights or data positions that do not belong together."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    folder: RunFolder
    model: str
    context: int
    endpoint: Endpoint | None
    tasks: TaskSet | None
    heldout: TaskSet | None
    harnesses: dict[str, HarnessKind]


@contextmanager
def prepare(job: Job, settings: Settings) -> Iterator[Plan]:
    """The run folder is held until the context ends."""
    settings = deepcopy(settings)
    if job == "train":
        _check_training(settings)
    tasks, heldout = (None, None) if job == "serve" else _load_tasks(job, settings)
    needs = {need: task for source in (heldout, tasks) if source for need, task in source.needs.items()}
    harnesses = {} if job == "serve" else _load_harnesses(settings, "mcp" in needs)
    endpoint = Endpoint(settings.endpoint.url, os.environ.get(KEY_VARIABLE, "")) if settings.endpoint.url else None
    model, context = _resolve_endpoint(endpoint, settings) if endpoint else _resolve_model(job, settings)
    settings.model, settings.context = model, context
    if settings.engine.name == "vllm" and not endpoint:
        _check_vllm(job, settings, context)
    run_dir = user_path(settings.run.dir or _default_folder(job, settings))
    if job != "serve":
        sources = [Path(source) for source in (settings.tasks.source, settings.tasks.heldout) if source]
        for path in filter(Path.is_absolute, [*sources, run_dir.absolute()]):
            require(not is_visible(path), f"sandboxes can read {path}; move it to a home or data folder")
        settings.sandbox.name = run_coroutine(choose_kind(settings.sandbox, needs))
        if not settings.ray.address:
            run_coroutine(require_kind(settings.sandbox.name))
        for harness in harnesses.values():
            harness.install()
    mirror = Mirror(settings.run.mirror, run_dir.absolute()) if settings.run.mirror else None
    if mirror:
        mirror.restore()
    with RunFolder(run_dir, job) as folder:
        settings.run.dir = str(folder.path)
        if job != "serve" and folder.has_scores():
            _require_same_run(folder, settings)
        folder.write_config(asdict(settings))
        log.info("Run folder: %s", folder.path)
        with mirror.uploading() if mirror else nullcontext():
            yield Plan(settings, folder, model, context, endpoint, tasks, heldout, harnesses)


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Also works where an event loop is already running, as in a notebook."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _check_training(settings: Settings) -> None:
    algorithm, learner = settings.algorithm, settings.learner
    require(not settings.endpoint.url, "an endpoint cannot be trained; give model=NAME, or use `clawtree eval`")
    require(settings.sampling.temperature > 0, "sampling.temperature=0 makes a group's rollouts alike; give more")
    require(
        learner.minibatches <= algorithm.groups_per_step,
        f"learner.minibatches={learner.minibatches} needs a group for each; raise algorithm.groups_per_step",
    )
    if algorithm.name == "ppo" and settings.steps <= algorithm.value_warmup:
        log.warning("All steps lie within algorithm.value_warmup=%d, so only the critic learns", algorithm.value_warmup)
    if learner.lora_rank and learner.lr < LOW_ADAPTER_LR:
        log.warning("learner.lr=%g barely moves an adapter; 1e-5 to 3e-4 is usual", learner.lr)


def _check_vllm(job: Job, settings: Settings, context: int) -> None:
    require(job != "train" or context >= 256, f"context={context} leaves no room to check a push; give 256 or more")
    if settings.engine.python:
        settings.engine.python = interpreter(settings.engine)
    if not settings.ray.address:
        require_vllm(settings.engine, settings.learner.lora_rank)


def _load_tasks(job: Job, settings: Settings) -> tuple[TaskSet, TaskSet | None]:
    tasks = settings.tasks
    if not tasks.source:
        raise InputError("no tasks are given; add tasks=DIR, or start from a recipe such as `demo`")
    loaded = load_tasks(tasks.source, settings.seed, tasks.limit)
    heldout = load_tasks(tasks.heldout, settings.seed, tasks.limit) if tasks.heldout and job == "train" else None
    tasks.source, tasks.heldout = resolve_source(tasks.source), tasks.heldout and resolve_source(tasks.heldout)
    return loaded, heldout


def _load_harnesses(settings: Settings, needs_mcp: bool) -> dict[str, HarnessKind]:
    harnesses = dict(map(load_harness, settings.harness.names))
    require(
        len(harnesses) == len(settings.harness.names), f"harness={settings.harness.name} has a name twice; keep one"
    )
    for name, harness in harnesses.items():
        require(
            harness.SPEAKS_MCP or not needs_mcp,
            f"the tasks declare MCP servers, which {name} cannot use; use another harness",
        )
    return harnesses


def _resolve_model(job: Job, settings: Settings) -> tuple[str, int]:
    model = settings.model or DEFAULT_MODEL
    folder = fetch_model(model)
    require(job != "train" or not is_quantised(folder), f"model={model} is quantised; train its unquantised release")
    limit = context_length(folder)
    context = settings.context or limit or ASSUMED_CONTEXT
    if scaled_config(folder, context, model):
        log.info("context=%d is past the model's %d tokens, so its positions are stretched with YaRN", context, limit)
    return str(folder.resolve()) if user_path(model).is_dir() else model, context


def _resolve_endpoint(endpoint: Endpoint, settings: Settings) -> tuple[str, int]:
    models = run_coroutine(endpoint.models())
    listed = f"; it lists: {', '.join(list(models)[:8])}" if models else ""
    require(settings.model or len(models) == 1, f"add model=NAME to say which model of {endpoint.url} to use{listed}")
    model = settings.model or next(iter(models))
    return model, settings.context or models.get(model) or ASSUMED_CONTEXT


def _default_folder(job: Job, settings: Settings) -> str:
    name = settings.run.name
    if job == "train":
        return f"runs/{name or job}{f'-seed{settings.seed}' if settings.seed else ''}"
    return f"runs/{f'{name}-' if name else ''}{job}-{time.strftime('%Y%m%d-%H%M%S')}"


def _require_same_run(folder: RunFolder, settings: Settings) -> None:
    stored = flat_settings(load_settings(folder.config))
    for key, value in flat_settings(settings).items():
        if value != stored[key]:
            require(
                key not in _FIXED and key.partition(".")[0] not in _FIXED,
                f"{folder.path} holds a run with {key}={stored[key]}, not {value}; set it back, or name a new run.dir",
            )
            log.info("Resuming with %s=%s (it was %s)", key, value, stored[key])
