"""A training run's hints at a launch: the checks of their settings, and the runs that they are taken from."""

import logging
from collections.abc import Iterator
from pathlib import Path

from clawtree.actors.buffer.hints.hints import Hints
from clawtree.actors.buffer.hints.successes import RunSuccesses, Successes
from clawtree.actors.harness.settings import CHAT
from clawtree.bench.tables.columns import cell
from clawtree.bench.tasks.mixture import sources_of
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path
from clawtree.core.storage.run_folder import is_run, open_run
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.config.run_names import split_step
from clawtree.jobs.plan.plan import Plan

_SAMPLED_ROWS = 20

log = logging.getLogger(__name__)


def check_hints(plan: Plan) -> None:
    """Refuse hints that the run could not play."""
    rollouts = plan.settings.rollouts
    if not rollouts.hints:
        if rollouts.hints_from or rollouts.hint_column:
            log.warning("rollouts.hints_from and rollouts.hint_column have no effect without rollouts.hints=true")
        return
    require(
        getattr(plan.rollouts, "plays_hints", False),
        f"rollouts.hints=true needs a harness in a sandbox, or harness=chat, and cannot start "
        f"harness={','.join(plan.harnesses)} part-way through a task; leave it out",
    )
    for name in rollouts.hints_from:
        require(is_run(user_path(name)), f"rollouts.hints_from={name} is no run folder; give the run.dir of a run")
    if column := rollouts.hint_column:
        assert plan.tasks is not None
        require(CHAT in plan.harnesses, "rollouts.hint_column holds replies for harness=chat; leave it out")
        sets = [source.tasks for source in sources_of(plan.tasks)]
        first = (tasks[index] for tasks in sets for index in range(min(len(tasks), _SAMPLED_ROWS)))
        require(
            any(isinstance(cell(task.metadata, column), str) for task in first),
            f"none of the first tasks has text in rollouts.hint_column={column}; name the column of worked replies",
        )


def plan_hints(plan: Plan, step: int) -> Hints | None:
    """Return the hints from a checkpoint's `step` on, if the run has any."""
    rollouts = plan.settings.rollouts
    if not rollouts.hints:
        return None
    teachers = []
    for name in rollouts.hints_from:
        run = open_run(user_path(name).absolute())
        teacher = RunSuccesses(run.path, rollouts.hint_score, is_training=run.job in JOBS and JOBS[run.job].is_rl)
        require(
            any(harness in plan.harnesses for _, harness in teacher.best),
            f"rollouts.hints_from={name} has no rollout of harness={','.join(plan.harnesses)} that scores "
            f"{rollouts.hint_score:g}; give another run, or lower rollouts.hint_score",
        )
        teachers.append(teacher)
    lineage = [plan.folder.path, *_ancestors(plan.settings.run.from_)]
    own, *ancestors = (RunSuccesses(path, rollouts.hint_score, is_training=True) for path in lineage)
    successes = Successes(own, [*ancestors, *teachers], rollouts.hint_column, CHAT)
    return Hints(plan.folder.path, step, plan.settings.seed, successes)


def _ancestors(origin: str | None) -> Iterator[Path]:
    """Yield the runs that a branch descends from, the nearest first, as far as they are still there."""
    seen = set()
    while origin and is_run(path := user_path(split_step(origin)[0]).absolute()) and path not in seen:
        seen.add(path)
        yield path
        origin = load_settings(open_run(path).config).run.from_
