"""Planning a run: everything that is checked and resolved before Ray starts, so that a mistake is reported at once.

`prepare` loads the tasks, has the rollout kind check them, and resolves the scoring, the model and the engine. Only
then does it take the run folder, and compare the settings with those of an earlier launch.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from clawtree.actors.harness.settings import EXTERNAL
from clawtree.actors.model_files.local import context_length, fetch_model, is_quantised
from clawtree.actors.model_files.long_context import scaled_config
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.mixture import Mixture, sources_of
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import TaskSet, Unreadable
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import InputError, require
from clawtree.core.plugins import Plugin
from clawtree.core.storage.checkpoints import list_checkpoints, require_intact_model
from clawtree.core.storage.disk import user_path, writing_to
from clawtree.core.storage.heartbeat import beating
from clawtree.core.storage.index.search import indexing
from clawtree.core.storage.mirror import Mirror
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.job_table import JOBS, Job, JobName
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.secret_settings import refuse_secrets
from clawtree.jobs.config.settings import DEFAULT_MODEL, Settings
from clawtree.jobs.plan.earlier_run import resolve_model, run_and_step
from clawtree.jobs.plan.fixed_settings import require_same_run
from clawtree.jobs.plan.rollout_kind import RolloutKind, choose_rollout_kind
from clawtree.jobs.plan.scoring import plan_scoring, taking_judge_key
from clawtree.jobs.plan.task_sets import TaskSets, load_task_sets
from clawtree.jobs.plan.teacher import resolve_teacher
from clawtree.jobs.reporting.terminal import heartbeat
from clawtree.jobs.reporting.wandb_logger import require_wandb
from clawtree.jobs.supervision.stopping import Stop
from clawtree.proxy.backends.endpoint import KEY_VARIABLE, Endpoint

T = TypeVar("T")
ASSUMED_CONTEXT = 131_072
"""The context length of a model that does not state its own."""
LOW_ADAPTER_LR = 5e-6

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A checked run, with everything that its settings left open resolved. Each job starts from one."""

    job: Job
    settings: Settings
    folder: RunFolder
    model: str
    context: int
    endpoint: Endpoint | None
    rollouts: RolloutKind | None
    """How the tasks are run, for a job that has any."""
    heldout: TaskSet | None
    scoring: Scoring
    stop: Stop = field(default_factory=Stop)
    skipped: list[Unreadable] = field(default_factory=list)
    """The tasks that were left out because they cannot be read."""

    @property
    def tasks(self) -> TaskSet | None:
        return self.rollouts.tasks if self.rollouts else None

    @property
    def harnesses(self) -> list[str]:
        return self.rollouts.harnesses if self.rollouts else []

    @property
    def no_reset(self) -> list[str]:
        """The ids of the tasks that start from whatever state the last attempt left."""
        return self.rollouts.no_reset if self.rollouts else []

    @property
    def records_anchors(self) -> bool:
        """Whether rollouts record their anchor states. Only training loads a user's own algorithm to ask it."""
        algorithm = self.settings.algorithm
        return (self.job.is_rl or algorithm.is_shipped) and algorithm.needs_anchors

    @property
    def replays(self) -> bool:
        """Whether the replies are the tasks' own solutions."""
        return _replays(self.job, self.settings)

    @property
    def samples(self) -> bool:
        """Whether the replies come from the run's own engines."""
        return self.job.calls_model and not self.endpoint and not self.replays


@contextmanager
def prepare(
    job: JobName,
    settings: Settings,
    only: TaskSet | None = None,
    rows: Mapping[str, Any] | None = None,
    function: Plugin | None = None,
) -> Iterator[Plan]:
    """Yield a job's plan, and hold its run folder until the context ends.

    `only` is the part of the tasks to use. `rows` are tables in memory, each a list of dicts or a `datasets.Dataset`,
    by the name that stands for it in the settings, as in `tasks=NAME`. `function` is a reward from memory.
    """
    with taking_judge_key() as judge_key:
        plan = _resolve(JOBS[job], deepcopy(settings), only, rows, function, judge_key)
        with plan.stop.listening(plan.settings.run.stop_timeout_s), _holding_folder(plan):
            yield plan


def _resolve(
    job: Job,
    settings: Settings,
    only: TaskSet | None,
    rows: Mapping[str, Any] | None,
    function: Plugin | None,
    judge_key: str,
) -> Plan:
    """Check `settings`, and fill in what they leave open. Nothing is written to the run folder yet."""
    refuse_secrets(flat_settings(settings))
    _check_endpoint(job, settings)
    if job.is_rl:
        _check_rl(settings)
    elif origin := settings.run.from_:  # A branch's config.yaml has it too, and is a recipe for any job.
        require(
            settings.endpoint.url or run_and_step(settings.model or DEFAULT_MODEL),
            f"run.from={origin} branches a training run, which `{job.name}` is not; give model={origin}",
        )

    rollouts = None
    sets = None
    scoring = Scoring()
    if job.runs_tasks:
        with heartbeat(lambda: "reading the tasks"):
            rollouts, sets = _plan_rollouts(job, settings, only, rows)
        scoring = run_coroutine(plan_scoring(settings, judge_key, function=function))

    endpoint = None
    if settings.endpoint.url:
        endpoint = Endpoint(settings.endpoint.url, read_key(KEY_VARIABLE))
        model, context = resolve_endpoint(endpoint, settings)
    else:
        model, context = _resolve_model(job, settings)
    settings.model = model
    settings.context = context
    if job.is_rl and settings.algorithm.teacher:
        settings.algorithm.teacher = resolve_teacher(settings.algorithm.teacher, fetch_model(model), context)
    log.debug("The model is %s, with a context of %d tokens", model, context)

    plan = Plan(
        job=job,
        settings=settings,
        folder=RunFolder(Path(settings.run.dir or default_folder(job.name, settings)), job.name),
        model=model,
        context=context,
        endpoint=endpoint,
        rollouts=rollouts,
        heldout=sets.heldout if sets else None,
        scoring=scoring,
        skipped=sets.skipped if sets else [],
    )
    if plan.samples:
        _check_thinking(model, settings)
        _check_engine(job, settings, context)
    if rollouts:
        with heartbeat(lambda: "preparing the sandbox and the harnesses"):
            rollouts.prepare(plan)
    return plan


@contextmanager
def _holding_folder(plan: Plan) -> Iterator[None]:
    """Restore and lock the run folder, check a resume's settings, store them, and keep the mirror up to date."""
    folder = plan.folder
    settings = plan.settings
    mirror = Mirror(settings.run.mirror, folder.path) if settings.run.mirror else None
    if mirror:
        mirror.restore()
    with folder, writing_to(folder.path):
        settings.run.dir = str(folder.path)
        has_results = list_checkpoints(folder.path) or (plan.job.runs_tasks and folder.has_scores())
        if has_results:
            log.debug("The run folder holds results, so this launch is a resume")
            require_same_run(folder, settings)
        elif settings.verifier.averaging == "auto":
            settings.verifier.averaging = "reward"
        folder.write_config(asdict(settings))
        log.info("Run folder: %s", folder.path)
        with beating(folder.path), indexing(folder.path), mirror.uploading() if mirror else nullcontext():
            yield


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, even where an event loop is already running, as in a notebook."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _replays(job: Job, settings: Settings) -> bool:
    return job.collects and settings.collect.replay


def _check_endpoint(job: Job, settings: Settings) -> None:
    if not settings.endpoint.url:
        return
    if job.endpoint_refusal:
        raise InputError(job.endpoint_refusal)
    require(not _replays(job, settings), "collect.replay=true and endpoint=URL are two teachers; keep one")


def _check_rl(settings: Settings) -> None:
    algorithm = settings.algorithm
    learner = settings.learner
    algorithm.check_traits()
    require(settings.sampling.temperature > 0, "sampling.temperature=0 makes a group's rollouts alike; give more")
    require(
        learner.minibatches <= algorithm.groups_per_step,
        f"learner.minibatches={learner.minibatches} needs a group for each; raise algorithm.groups_per_step",
    )
    require(
        algorithm.group_size > 1 or not settings.tasks.curriculum,
        "tasks.curriculum=true goes by how a group's scores differ; raise algorithm.group_size",
    )
    if settings.run.wandb:
        require_wandb()
    if algorithm.load().critic and settings.steps <= algorithm.value_warmup:
        log.warning("All steps lie within algorithm.value_warmup=%d, so only the critic learns", algorithm.value_warmup)
    if algorithm.load().shared_ratio and learner.minibatches * learner.epochs == 1:
        log.warning(
            "With one update per step every ratio is 1, so the ratio and clipping of algorithm=%s have no effect; "
            "raise learner.minibatches",
            algorithm.name,
        )
    if learner.warmup_steps > settings.steps:
        log.warning("The run ends within learner.warmup_steps=%d, so it never reaches learner.lr", learner.warmup_steps)
    if learner.lora_rank and learner.lr < LOW_ADAPTER_LR:
        log.warning("learner.lr=%g barely moves an adapter; 1e-5 to 3e-4 is usual", learner.lr)


def _check_thinking(model: str, settings: Settings) -> None:
    if settings.sampling.thinking != "on":
        return
    from clawtree.proxy.rendering.family_renderer import load_renderer

    load_renderer(fetch_model(model, weights=False), model, settings.proxy.renderer).require_thinking(True)


def _check_engine(job: Job, settings: Settings, context: int) -> None:
    """Check an engine that runs as a server. On a cluster, only the GPU nodes need to have its program."""
    engine = settings.engine
    check = engine.kind.check
    if check is None:
        return
    require(
        not job.is_rl or context >= 256, f"context={context} leaves no room to check a weight sync; give 256 or more"
    )
    require(
        not (engine.urls and settings.sandbox.network),
        "with sandbox.network=true, agents could reach the control routes of engine.urls; leave one of them out",
    )
    if engine.python:
        engine.python = str(user_path(engine.python).absolute())
    if not settings.ray.address:
        check(engine, settings.learner.lora_rank)


def _plan_rollouts(
    job: Job, settings: Settings, only: TaskSet | None, rows: Mapping[str, Any] | None
) -> tuple[RolloutKind, TaskSets | None]:
    """Load the tasks, and return them with their rollout kind. Agents outside may bring their own tasks."""
    if EXTERNAL in settings.harness.name and not (settings.tasks.source or settings.tasks.sources):
        kind: Any = choose_rollout_kind(settings, [])
        return kind(job, settings, None, None), None
    sets = load_task_sets(job, settings, only, rows)
    tasks = _with_solutions(sets.tasks) if _replays(job, settings) else sets.tasks
    kind = choose_rollout_kind(settings, [tasks, sets.heldout] if sets.heldout else [tasks])
    log.debug("The %d tasks run as %s", len(tasks), kind.__name__)
    return kind(job, settings, tasks, sets.heldout), sets


def _with_solutions(tasks: TaskSet) -> TaskSet:
    """Return the tasks that can be replayed."""
    sources = [replace(source, tasks=_solved(source.tasks)) for source in sources_of(tasks)]
    solved = Mixture(sources) if isinstance(tasks, Mixture) else sources[0].tasks
    require(len(solved), "no task has a solution to replay; collect from endpoint=URL")
    if len(solved) < len(tasks):
        log.warning("%d of %d tasks have no solution to replay, and are left out", len(tasks) - len(solved), len(tasks))
    return solved


def _solved(tasks: TaskSet) -> TaskSet:
    """Return the tasks that have a solution. Only a task's device knows whether it has one there."""
    solved = []
    for index in range(len(tasks)):
        task = tasks[index]
        if task.solution or (task.device and task.device.resets):
            solved.append(index)
    return Selection(tasks, solved)


def _resolve_model(job: Job, settings: Settings) -> tuple[str, int]:
    """Fetch the model, and return its name or absolute folder with the context length.

    A replay fetches no weights. It needs only the context length, which chooses the harnesses' profile.
    """
    model, settings.proxy.renderer = resolve_model(settings.model or DEFAULT_MODEL, settings.proxy.renderer)
    require_intact_model(user_path(model))
    folder = fetch_model(model, weights=not _replays(job, settings))
    require(
        not (job.has_learner and is_quantised(folder)), f"model={model} is quantised; train its unquantised release"
    )
    limit = context_length(folder)
    context = settings.context or limit or ASSUMED_CONTEXT
    if scaled_config(folder, context, model):
        log.info("context=%d is past the model's %d tokens, so its positions are stretched with YaRN", context, limit)
    if user_path(model).is_dir():
        model = str(folder.resolve())
    return model, context


def resolve_endpoint(endpoint: Endpoint, settings: Settings) -> tuple[str, int]:
    """Return the model to use at an endpoint, and its context length."""
    models = run_coroutine(endpoint.models())
    listed = f"; it lists: {', '.join(list(models)[:8])}" if models else ""
    require(settings.model or len(models) == 1, f"add model=NAME to say which model of {endpoint.url} to use{listed}")
    model = settings.model or next(iter(models))
    return model, settings.context or models.get(model) or ASSUMED_CONTEXT


def default_folder(job: JobName, settings: Settings) -> str:
    """Return the run folder to use without `run.dir`. A job that trains always gets the same, so that it resumes."""
    traits = JOBS[job]
    if not settings.run.name:
        name: str = job
    elif traits.is_rl:
        name = settings.run.name
    else:
        name = f"{settings.run.name}-{job}"
    if not traits.has_learner:
        return f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    if settings.seed:
        return f"runs/{name}-seed{settings.seed}"
    return f"runs/{name}"
