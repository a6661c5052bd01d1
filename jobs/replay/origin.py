"""The start of a fork: a stored rollout's calls before a turn, its task, and the settings under which it ran."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from clawtree.actors.buffer.resuming.call_files import Header, Record
from clawtree.actors.harness.settings import CHAT, EXTERNAL, GUI
from clawtree.actors.rollout.resuming import may_replay
from clawtree.bench.tasks.mixture import source_name, sources_of
from clawtree.bench.tasks.one_task import OneTask
from clawtree.core.errors import InputError, require
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.checkpoints import list_checkpoints
from clawtree.core.storage.images import read_image
from clawtree.core.storage.rollout_log import read_outlines, read_rollout
from clawtree.core.storage.run_folder import open_run
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.job_table import JOBS, Job
from clawtree.jobs.config.recipe import load_settings, overridden_keys
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.sources import harness_shares, list_sources
from clawtree.jobs.plan.task_sets import load_task_sets
from clawtree.proxy.sessions.call_tree import CallPlace
from clawtree.proxy.sessions.saved_calls import SavedCall, pack_call

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """A stored rollout, up to the turn from which it is run again."""

    run_dir: Path
    rollout: Rollout
    turn: int
    """The first of the main agent's turns that is not replayed, counted from 1."""
    calls: list[Call]
    """The calls before that turn."""
    task: OneTask
    settings: Settings
    """The settings of an evaluation of that one task through the rollout's harness, with the user's overrides."""

    def record(self, slot: str) -> Record:
        """Return the calls as a record for any model. It has no tokens, so their replies are rendered like any text."""
        saved = []
        for call in self.calls:
            text_only = Call(
                finish=call.finish,
                messages=call.messages,
                workspace=call.workspace,
                prompt_tokens=call.prompt_tokens,
                reply_tokens=call.reply_tokens,
            )
            names = {name for message in call.messages for name in message.images if name}
            images = {name: read_image(self.run_dir, name) for name in names}
            saved.append(pack_call(SavedCall(text_only, CallPlace(retokenized=True), images)))
        header = Header(slot, fork_of=f"{self.run_dir}:{self.rollout.id}")
        if any(call.given for call in self.calls):
            header = replace(header, hint=self.rollout.hint, hint_source=self.rollout.hint_source)
        return Record(header, saved)


def find_origin(run: str, rollout_id: str, turn: int | None, overrides: Sequence[str]) -> Origin:
    """Read a rollout of a run, by its id or the start of that. Without `turn`, all of its calls are replayed."""
    folder = open_run(run)
    run_dir = folder.path.absolute()
    job = JOBS[folder.job]
    require(job.runs_tasks, f"{run} is a run of `{job.name}`, which has no tasks; give one of train, eval or collect")
    rollout = _find_rollout(run_dir, rollout_id)
    stored = load_settings(run_dir / "config.yaml")
    require(
        rollout.harness not in (CHAT, GUI) and EXTERNAL not in stored.harness.name,
        f"rollout {rollout.id} had no harness in a sandbox, so it cannot be replayed; use `clawtree tasks try`",
    )
    turn, calls = _calls_before(rollout, turn)

    settings = load_settings(run_dir / "config.yaml", overrides)
    given = overridden_keys(overrides)
    task = _narrow_to_task(settings, job, rollout, keeps_harness="harness.name" not in given)
    _become_evaluation(settings, stored, job, rollout, given)
    _choose_model(settings, run_dir, job, rollout, given)
    if settings.rollouts.resume == "off":  # That is about cuts. A fork is asked for.
        settings.rollouts.resume = "auto"
    require(
        not calls or may_replay(task.task, settings.rollouts, settings.sandbox.network),
        f"the task {rollout.task} has a network, so a replay may repeat what its commands did outside the sandbox; "
        "add rollouts.resume=on if that is safe",
    )
    settings.rollouts.resume = "on"
    return Origin(run_dir, rollout, turn, calls, task, settings)


def _find_rollout(run_dir: Path, start: str) -> Rollout:
    start = start.strip().lower()
    found = [outline for outline in read_outlines(run_dir) if outline.id.startswith(start)]
    require(start and found, f"{run_dir} has no rollout `{start}`; `clawtree view {run_dir}` shows their ids")
    ids = abbreviate([outline.id for outline in found])
    require(len(found) == 1, f"{len(found)} rollouts' ids begin with `{start}` ({ids}); give more of the id")
    return read_rollout(run_dir, found[0])


def _calls_before(rollout: Rollout, turn: int | None) -> tuple[int, list[Call]]:
    """Return the turn, and the calls before it whose replies the harness got."""
    calls = [call for call in rollout.calls if call.label != "abandoned"]
    starts = [index for index, call in enumerate(calls) if call.label == "main"]
    after_last = len(starts) + 1
    turn = after_last if turn is None else turn
    require(
        1 <= turn <= after_last,
        f"rollout {rollout.id} has {len(starts)} turns; give --from-turn from 1 to {after_last}, which replays all",
    )
    return turn, calls[: [*starts, len(calls)][turn - 1]]


def _narrow_to_task(settings: Settings, job: Job, rollout: Rollout, keeps_harness: bool) -> OneTask:
    """Return the rollout's task, and leave only its source and its harness in `settings`."""
    sets = load_task_sets(job, deepcopy(settings))
    is_heldout = rollout.phase == "eval" and sets.heldout is not None
    tasks = sets.heldout if is_heldout and sets.heldout else sets.tasks
    name = source_name(rollout.task) if settings.tasks.entries else ""
    source = next((each for each in sources_of(tasks) if each.name == name), None)
    if source is None:
        raise InputError(f"the run's tasks have no source `{name}` any more, which rollout {rollout.id} came from")
    task = OneTask.named(source.tasks, rollout.task.removeprefix(source.full_id("")))

    entry = next(each for each in list_sources(settings.tasks) if (each.name or "") == name)
    if keeps_harness:
        recorded_as = harness_shares(settings.harness, replace(entry, harness=settings.harness.name))
        settings.harness.name = [dict(zip(recorded_as, settings.harness.name, strict=True))[rollout.harness]]
    require(len(settings.harness.name) == 1, "harness names several; replay through one at a time")
    settings.harness.weights = []
    path = entry.heldout if is_heldout and entry.heldout else entry.source
    if name:
        settings.tasks.sources = [replace(entry, source=path, heldout=None, harness=settings.harness.name)]
    else:
        settings.tasks.source = path
        settings.tasks.heldout = None
    return task


def _become_evaluation(settings: Settings, stored: Settings, job: Job, rollout: Rollout, given: set[str]) -> None:
    """Drop what belongs to the earlier run alone, unless the user has `given` that setting."""
    if "harness.profile" not in given and stored.context:  # Another context must not change the harness's prompt.
        settings.harness.profile = stored.harness.profile_for(stored.context)
    own_temperature = stored.tasks.heldout_temperature if job.is_rl and rollout.phase == "eval" else None
    if "sampling.temperature" not in given:
        settings.sampling.temperature = stored.sampling.temperature_or(own_temperature)
    if "tasks.attempts" not in given:
        settings.tasks.attempts = 1
    settings.rollouts.concurrency = min(settings.rollouts.concurrency, settings.tasks.attempts)
    settings.rollouts.keep_workspaces = True
    settings.run.from_ = None
    settings.run.eval_every = None
    if "run.name" not in given:
        settings.run.name = "fork"
    if "run.dir" not in given:
        settings.run.dir = None
    if "run.mirror" not in given:
        settings.run.mirror = None


def _choose_model(settings: Settings, run_dir: Path, job: Job, rollout: Rollout, given: set[str]) -> None:
    """Take the user's model, or else the weights that began the rollout, or else the nearest that are kept."""
    if given & {"model", "endpoint.url"}:
        if "model" not in given:
            settings.model = None
        if "proxy.renderer" not in given:
            settings.proxy.renderer = "auto"
    elif job.is_rl:
        steps = [0, *(checkpoint.step for checkpoint in list_checkpoints(run_dir))]
        nearest = min(steps, key=lambda step: abs(step - rollout.version))
        settings.model = f"{run_dir}@{nearest}"
