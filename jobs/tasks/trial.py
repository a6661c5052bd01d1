"""One attempt at one task, kept whole for a person to look at."""

import time
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.inputs.protection import Protection, protection_of
from clawtree.bench.inputs.restoring import InputGuard
from clawtree.bench.scoring.changes import collect_changes
from clawtree.bench.scoring.checker_folder import hidden_work, reads_itself
from clawtree.bench.scoring.verifier import Verifier
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.sources import survey
from clawtree.bench.tasks.task import Task
from clawtree.core.devices import ENDING_KINDS, Action
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.images import read_image
from clawtree.core.storage.rollout_log import KeptWorkspaces, read_rollouts
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.plan.scoring import plan_scoring, require_scorable
from clawtree.jobs.tasks.device_checks import local_devices
from clawtree.jobs.tasks.local_sandboxes import local_sandboxes


@dataclass(frozen=True)
class Trial:
    rollout: Rollout
    transcript: list[Message]
    workspace: Changes | None
    run_dir: str | None = None
    steps: list[tuple[Action | None, str | None]] | None = None
    """On a device: each action, with the file of the screen before it."""
    inputs: dict[str, list[str]] = field(default_factory=dict)
    """By how far they are protected."""
    hints: list[str] = field(default_factory=list)
    """How the checker's folder may have cost the attempt its score."""


def choose_task(source: str, settings: Settings, name: str | None) -> OneTask:
    """Without a name, the first."""
    tasks, unreadable = survey(source, settings.seed, settings.tasks.limit)
    for bad in unreadable:
        require(len(tasks) and bad.id != name, bad.detail)
    return OneTask.named(tasks, name or tasks.about(0).id)


def try_agent(one: OneTask, settings: Settings) -> Trial:
    """It is an evaluation of that one task, with a run folder like any other."""
    require(
        len(settings.harness.name) == 1, f"harness={','.join(settings.harness.name)} names several; try one at a time"
    )
    settings = deepcopy(settings)
    settings.tasks.attempts, settings.rollouts.concurrency, settings.rollouts.keep_workspaces = 1, 1, True
    settings.run.name = settings.run.name or "try"
    with prepare("eval", settings, only=one) as plan:
        from clawtree.jobs.evaluate.job import run_evaluation

        folder = plan.folder.path
        require(not plan.folder.has_scores(), f"{folder} already holds scores; name a new run.dir, or leave it out")
        failure = None
        try:
            run_evaluation(plan)
        except ClawtreeError as error:  # What a faulted attempt said is still worth showing.
            failure = error
        rollouts = list(read_rollouts(folder)) if (folder / "rollouts").exists() else []
        if failure and not rollouts:
            raise failure
        rollout = rollouts[-1]
        steps = _write_screens(folder, rollout) if plan.back_ends else None
        return Trial(
            rollout, main_transcript(rollout.calls), KeptWorkspaces(folder).get(rollout.id), str(folder), steps
        )


async def explained(trial: Trial, one: OneTask, settings: Settings) -> Trial:
    """Add which inputs are protected, and whether the checker's folder was in the way."""
    task = task_after(one.task, list(trial.rollout.events))
    if task.files and settings.verifier.averaging != "published":
        trial = replace(trial, inputs=(await _protection(task, settings)).by_kind())
    if trial.rollout.score is None or trial.rollout.score >= 1:
        return trial
    causes = [hidden_work(task, trial.workspace or Changes()), reads_itself(task)]
    return replace(trial, hints=list(filter(None, causes)))


async def _protection(task: Task, settings: Settings) -> Protection:
    if task.solution is None:
        return protection_of(task)
    async with local_sandboxes(settings) as local:
        return await InputGuard(await local.for_task(task)).protection(task)


def _write_screens(folder: Path, rollout: Rollout) -> list[tuple[Action | None, str | None]]:
    """Under names that a person can go through."""
    steps: list[tuple[Action | None, str | None]] = []
    with writing_to(folder):
        (folder / "screens").mkdir(exist_ok=True)
        for number, step in enumerate((call.step for call in rollout.calls if call.step), 1):
            (path := folder / "screens" / f"{number:03}.png").write_bytes(read_image(folder, step.screen))
            steps.append((step.action, str(path)))
        if rollout.last_screen:
            (folder / "screens" / "last.png").write_bytes(read_image(folder, rollout.last_screen))
    return steps


async def try_solution(one: OneTask, settings: Settings, judge_key: str) -> Trial:
    task, started = one.task, time.monotonic()
    if task.device:
        return await _solve_on_device(one, settings)
    if task.solution is None:
        raise InputError(f"{one.description.path} has no solution; add solution/solve.sh, or leave --solution out")
    require_scorable(settings.verifier, one, with_agents=False)
    scoring = await plan_scoring(settings, judge_key, with_agents=False)
    async with local_sandboxes(settings) as local:
        sandboxes = await local.for_task(task)
        box = await sandboxes.create(task.workdir, task.files, task.environment)
        run = await solve_through(sandboxes, box, task, task.solution, settings.harness.timeout_s)
        workspace = await collect_changes(sandboxes, box, run.task, settings.rollouts.workspace_mb << 20)
        verdict = await Verifier(sandboxes, scoring).grade(box, run.task, run.transcript)
    result = next((step for step in run.steps.values() if step.limit or step.code), run.steps[""])
    rollout = Rollout(
        id="solution",
        task=task.id,
        harness="solution",
        score=verdict.score,
        end="checker" if verdict.problem else result.limit or ("exited" if result.code else "finished"),
        detail="; ".join(filter(None, [run.failure, verdict.problem])),
        wall_s=time.monotonic() - started,
        checks=verdict.checks,
        notes=verdict.notes,
        events=run.fired,
    )
    return Trial(rollout, run.transcript, workspace)


async def _solve_on_device(one: OneTask, settings: Settings) -> Trial:
    task, started = one.task, time.monotonic()
    assert task.device is not None
    async with local_devices(settings.devices, task) as devices, devices.device(task.device) as device:
        goal = await device.reset(task.device) or task.prompt
        if not (actions := await device.solve()):
            raise InputError(f"{task.id} of {one.description.path} has no solution; leave --solution out")
        outcome = await device.score(actions[-1] if actions[-1].kind in ENDING_KINDS else None)
    rollout = Rollout(id="solution", task=task.id, harness="solution", end="finished", detail="it has no verifier")
    if outcome:
        rollout.score, rollout.checks, rollout.detail = outcome.score, outcome.checks, outcome.detail
    rollout.wall_s = time.monotonic() - started
    return Trial(rollout, [Message("user", goal)], None, steps=[(action, None) for action in actions])
