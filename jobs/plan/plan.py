"""Everything that is checked and resolved before Ray starts."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from clawtree.actors.engine.vllm.launch import interpreter, require_vllm
from clawtree.actors.harness.catalogue import load_harness
from clawtree.actors.harness.launch import HarnessKind
from clawtree.actors.harness.settings import GUI
from clawtree.actors.model_files.local import context_length, fetch_model, is_quantised
from clawtree.actors.model_files.long_context import scaled_config
from clawtree.actors.sandbox.support import choose_kind, require_kind
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.sources import load_tasks, resolve_source
from clawtree.bench.tasks.task import Need, TaskSet
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import InputError, require
from clawtree.core.storage.checkpoints import list_checkpoints, require_intact_model
from clawtree.core.storage.disk import user_path, writing_to
from clawtree.core.storage.mirror import Mirror
from clawtree.core.storage.run_folder import RunFolder, is_run
from clawtree.gui_agent.agent import AgentProfile
from clawtree.gui_agent.skills import Skill
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.secret_settings import refuse_secrets
from clawtree.jobs.config.settings import DEFAULT_MODEL, Settings
from clawtree.jobs.plan.earlier_run import model_of_run, renderer_of_run
from clawtree.jobs.plan.fixed_settings import require_same_run
from clawtree.jobs.plan.gui import (
    BackEnd,
    check_step_rewards,
    choose_harness,
    find_back_ends,
    freeze_skills,
    load_agent,
    repeatable,
    require_sight,
    without_reset,
)
from clawtree.jobs.plan.scoring import plan_scoring, require_scorable, taking_judge_key
from clawtree.jobs.reporting.wandb_logger import require_wandb
from clawtree.jobs.supervision.stopping import Stop
from clawtree.proxy.backends.endpoint import KEY_VARIABLE, Endpoint

T = TypeVar("T")
Job = Literal["train", "eval", "serve", "collect", "sft"]
ASSUMED_CONTEXT = 131_072
LOW_ADAPTER_LR = 5e-6
_WITHOUT_TASKS = ("serve", "sft")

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
    harnesses: dict[str, HarnessKind | AgentProfile]
    scoring: Scoring
    back_ends: list[BackEnd] = field(default_factory=list)
    """Of tasks on devices, that of `tasks` first."""
    no_reset: list[str] = field(default_factory=list)
    """The tasks that start wherever the last one left their device."""
    skills: list[Skill] = field(default_factory=list)
    stop: Stop = field(default_factory=Stop)

    @property
    def programs(self) -> dict[str, HarnessKind]:
        """The harnesses that run in sandboxes."""
        return {name: kind for name, kind in self.harnesses.items() if not isinstance(kind, AgentProfile)}

    @property
    def replays(self) -> bool:
        return self.folder.job == "collect" and self.settings.collect.replay

    @property
    def samples(self) -> bool:
        """Whether the replies come from engines of its own."""
        return not (self.endpoint or self.replays or self.folder.job == "sft")


@contextmanager
def prepare(job: Job, settings: Settings, only: TaskSet | None = None) -> Iterator[Plan]:
    """The run folder is held until the context ends. `only` is the part of `tasks.source` to use."""
    with taking_judge_key() as judge_key:
        plan = _resolve(job, deepcopy(settings), only, judge_key)
        with plan.stop.listening(plan.settings.run.stop_timeout_s), _holding(plan.folder, plan.settings):
            yield plan


def _resolve(job: Job, settings: Settings, only: TaskSet | None, judge_key: str) -> Plan:
    """What `settings` leave open is filled in. Nothing is written to the run folder yet."""
    refuse_secrets(flat_settings(settings))
    if job == "train":
        _check_training(settings)
    has_tasks, replays = job not in _WITHOUT_TASKS, job == "collect" and settings.collect.replay
    require(not (replays and settings.endpoint.url), "collect.replay=true and endpoint=URL are two teachers; keep one")
    require(job != "sft" or not settings.endpoint.url, "an endpoint cannot be fine-tuned; give model=NAME")

    tasks, heldout = _load_tasks(job, settings, only) if has_tasks else (None, None)
    if tasks and replays:
        tasks = _with_solutions(tasks, settings)
    if tasks:
        tasks = repeatable(job, settings, tasks)
    sets = [source for source in (tasks, heldout) if source]
    gui = choose_harness(settings, sets)
    if job == "train":
        check_step_rewards(settings, gui)
    for source in sets:
        require_scorable(settings.verifier, source)
    back_ends, no_reset = find_back_ends(settings, sets) if gui else [], without_reset(sets)
    skills = freeze_skills(settings) if gui else []
    scoring = run_coroutine(plan_scoring(settings, judge_key)) if has_tasks else Scoring()

    needs = {need: task for source in reversed(sets) for need, task in source.needs.items()}
    programs = _load_harnesses(settings, "mcp" in needs) if has_tasks and not gui else {}
    harnesses: dict[str, HarnessKind | AgentProfile] = {GUI: load_agent(settings)} if gui else {**programs}

    endpoint = Endpoint(settings.endpoint.url, read_key(KEY_VARIABLE)) if settings.endpoint.url else None
    model, context = resolve_endpoint(endpoint, settings) if endpoint else _resolve_model(job, settings, replays)
    settings.model, settings.context = model, context
    folder = RunFolder(Path(settings.run.dir or default_folder(job, settings)), job)
    plan = Plan(
        settings, folder, model, context, endpoint, tasks, heldout, harnesses, scoring, back_ends, no_reset, skills
    )
    if gui and plan.samples:
        require_sight(model)
    if settings.sampling.thinking == "on" and plan.samples:
        _require_thinking(model, settings.proxy.renderer)
    if settings.engine.name == "vllm" and plan.samples:
        _check_vllm(job, settings, context)
    if programs:
        _prepare_sandboxes(plan, needs)
    return plan


@contextmanager
def _holding(folder: RunFolder, settings: Settings) -> Iterator[None]:
    mirror = Mirror(settings.run.mirror, folder.path) if settings.run.mirror else None
    if mirror:
        mirror.restore()
    with folder, writing_to(folder.path):
        settings.run.dir = str(folder.path)
        if list_checkpoints(folder.path) if folder.job in _WITHOUT_TASKS else folder.has_scores():
            require_same_run(folder, settings)
        elif settings.verifier.averaging == "auto":
            settings.verifier.averaging = "reward"
        folder.write_config(asdict(settings))
        log.info("Run folder: %s", folder.path)
        with mirror.uploading() if mirror else nullcontext():
            yield


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Also works where an event loop is already running, as in a notebook."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _check_training(settings: Settings) -> None:
    algorithm, learner = settings.algorithm, settings.learner
    if algorithm.plugin:
        require(callable(algorithm.plugin.load()), f"algorithm={algorithm.name} is not a function; name one")
    require(not settings.endpoint.url, "an endpoint cannot be trained; give model=NAME, or use `clawtree eval`")
    require(settings.sampling.temperature > 0, "sampling.temperature=0 makes a group's rollouts alike; give more")
    require(
        learner.minibatches <= algorithm.groups_per_step,
        f"learner.minibatches={learner.minibatches} needs a group for each; raise algorithm.groups_per_step",
    )
    if settings.run.wandb:
        require_wandb()
    if algorithm.name == "ppo" and settings.steps <= algorithm.value_warmup:
        log.warning("All steps lie within algorithm.value_warmup=%d, so only the critic learns", algorithm.value_warmup)
    if learner.lora_rank and learner.lr < LOW_ADAPTER_LR:
        log.warning("learner.lr=%g barely moves an adapter; 1e-5 to 3e-4 is usual", learner.lr)


def _require_thinking(model: str, renderer: str) -> None:
    from clawtree.proxy.rendering.family_renderer import load_renderer

    load_renderer(fetch_model(model, weights=False), model, renderer).require_thinking(True)


def _check_vllm(job: Job, settings: Settings, context: int) -> None:
    require(job != "train" or context >= 256, f"context={context} leaves no room to check a push; give 256 or more")
    require(
        not (settings.engine.urls and settings.sandbox.network),
        "with sandbox.network=true, agents could reach the control routes of engine.urls; leave one of them out",
    )
    if settings.engine.python:
        settings.engine.python = interpreter(settings.engine)
    if not settings.ray.address:
        require_vllm(settings.engine, settings.learner.lora_rank)


def _load_tasks(job: Job, settings: Settings, only: TaskSet | None) -> tuple[TaskSet, TaskSet | None]:
    tasks = settings.tasks
    if not tasks.source:
        raise InputError("no tasks are given; add tasks=DIR, or start from a recipe such as `demo`")
    loaded = only or load_tasks(tasks.source, settings.seed, tasks.limit)
    heldout = load_tasks(tasks.heldout, settings.seed, tasks.limit) if tasks.heldout and job == "train" else None
    tasks.source, tasks.heldout = resolve_source(tasks.source), tasks.heldout and resolve_source(tasks.heldout)
    return loaded, heldout


def _with_solutions(tasks: TaskSet, settings: Settings) -> TaskSet:
    """Only its device knows whether a task on one has any, but without a reset it cannot be replayed."""
    every = map(tasks.__getitem__, range(len(tasks)))
    solved = [index for index, task in enumerate(every) if task.solution or (task.device and task.device.resets)]
    require(solved, f"no task of {settings.tasks.source} has a solution to replay; collect from endpoint=URL")
    if len(solved) < len(tasks):
        log.warning("%d of %d tasks have no solution to replay, and are left out", len(tasks) - len(solved), len(tasks))
    return Selection(tasks, solved)


def _load_harnesses(settings: Settings, needs_mcp: bool) -> dict[str, HarnessKind]:
    harnesses = dict(map(load_harness, settings.harness.name))
    require(
        len(harnesses) == len(settings.harness.name),
        f"harness={','.join(settings.harness.name)} has a name twice; keep one",
    )
    for name, harness in harnesses.items():
        require(
            harness.SPEAKS_MCP or not needs_mcp,
            f"the tasks declare MCP servers, which {name} cannot use; use another harness",
        )
    return harnesses


def _prepare_sandboxes(plan: Plan, needs: dict[Need, str]) -> None:
    settings = plan.settings
    settings.sandbox.name = run_coroutine(choose_kind(settings.sandbox, needs))
    if not settings.ray.address:
        run_coroutine(require_kind(settings.sandbox.name))
    for harness in plan.programs.values():
        harness.install()


def _resolve_model(job: Job, settings: Settings, replays: bool) -> tuple[str, int]:
    """A replay needs only the model's context, by which the harnesses get the profile that they will have with it."""
    model = settings.model or DEFAULT_MODEL
    if is_run(model):
        run, model = model, model_of_run(model)
        if settings.proxy.renderer == "auto":
            settings.proxy.renderer = renderer_of_run(run)
    require_intact_model(user_path(model))
    folder = fetch_model(model, weights=not replays)
    trains = job in ("train", "sft")
    require(not (trains and is_quantised(folder)), f"model={model} is quantised; train its unquantised release")
    limit = context_length(folder)
    context = settings.context or limit or ASSUMED_CONTEXT
    if scaled_config(folder, context, model):
        log.info("context=%d is past the model's %d tokens, so its positions are stretched with YaRN", context, limit)
    return str(folder.resolve()) if user_path(model).is_dir() else model, context


def resolve_endpoint(endpoint: Endpoint, settings: Settings) -> tuple[str, int]:
    models = run_coroutine(endpoint.models())
    listed = f"; it lists: {', '.join(list(models)[:8])}" if models else ""
    require(settings.model or len(models) == 1, f"add model=NAME to say which model of {endpoint.url} to use{listed}")
    model = settings.model or next(iter(models))
    return model, settings.context or models.get(model) or ASSUMED_CONTEXT


def default_folder(job: Job, settings: Settings) -> str:
    name = settings.run.name
    named = f"{name}-{job}" if name else job
    if job in ("train", "sft"):
        return f"runs/{name if name and job == 'train' else named}{f'-seed{settings.seed}' if settings.seed else ''}"
    return f"runs/{named}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
