"""One attempt at one task, kept whole for a person to look at."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.inputs.protection import Protection, protection_of
from clawtree.bench.inputs.restoring import InputGuard
from clawtree.bench.scoring.checker_folder import hidden_work, reads_itself
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.sources import scan_source
from clawtree.bench.tasks.task import Task
from clawtree.core.devices import Action
from clawtree.core.errors import ClawtreeError, require
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.images import read_image
from clawtree.core.storage.rollout_log import KeptWorkspaces, read_rollouts
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.tasks.local_sandboxes import local_sandboxes
from clawtree.jobs.tasks.task_tools import Trial, task_tools


def choose_task(source: str, settings: Settings, name: str | None) -> OneTask:
    """Return the task with this id, or the first task if no id is given."""
    tasks, unreadable = scan_source(replace(settings.tasks, source=source), settings.seed)
    for bad in unreadable:
        require(len(tasks) and bad.id != name, bad.detail)
    return OneTask.named(tasks, name or tasks.about(0).id)


def try_agent(one: OneTask, settings: Settings) -> Trial:
    """Let an agent attempt the task once. This is an evaluation of that one task, with a run folder of its own."""
    require(
        len(settings.harness.name) == 1, f"harness={','.join(settings.harness.name)} names several; try one at a time"
    )
    settings = deepcopy(settings)
    settings.tasks.attempts = 1
    settings.rollouts.concurrency = 1
    settings.rollouts.keep_workspaces = True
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
        steps = None
        if plan.rollouts and plan.rollouts.records_screens:
            steps = _write_screens(folder, rollout)
        return Trial(
            rollout=rollout,
            transcript=main_transcript(rollout.calls),
            workspace=KeptWorkspaces(folder).get(rollout.id),
            run_dir=str(folder),
            steps=steps,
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
    """Write the screenshots to `screens/` in their order, and return each action with its screen's file."""
    steps: list[tuple[Action | None, str | None]] = []
    with writing_to(folder):
        (folder / "screens").mkdir(exist_ok=True)
        for number, step in enumerate((call.step for call in rollout.calls if call.step), 1):
            path = folder / "screens" / f"{number:03}.png"
            path.write_bytes(read_image(folder, step.screen))
            steps.append((step.action, str(path)))
        if rollout.last_screen:
            (folder / "screens" / "last.png").write_bytes(read_image(folder, rollout.last_screen))
    return steps


async def try_solution(one: OneTask, settings: Settings, judge_key: str) -> Trial:
    """Run the task's own solution, in the way of its rollout kind."""
    return await task_tools(settings, one).try_solution(one, settings, judge_key)
