"""One round of skill evolution: attempt, distil, and keep the result only if the held-out score does not fall."""

import asyncio
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from clawtree.assistant.skills.distillation import distil
from clawtree.assistant.skills.library import Library, write_snapshot
from clawtree.assistant.writer import NoteWriter, judge_as_writer
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import locked
from clawtree.core.storage.run_folder import evaluation_rollouts
from clawtree.gui_agent.skills import INDEX, Skill, read_skills
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import RunSettings, Settings
from clawtree.jobs.plan.digests import digest, task_digest
from clawtree.jobs.plan.plan import prepare, run_coroutine

ROUNDING = 1e-9
Evaluate = Callable[[Settings], dict[str, Any]]
"""The `eval` job."""

log = logging.getLogger(__name__)


@contextmanager
def evaluating() -> Iterator[Evaluate]:
    """Yield the function that runs an evaluation. All share one Ray, which starts after the first one's checks."""

    def evaluate(settings: Settings) -> dict[str, Any]:
        with prepare("eval", settings) as plan:
            from clawtree.actors.runtime.cluster import ray_cluster
            from clawtree.jobs.evaluate.job import run_evaluation

            stack.enter_context(ray_cluster(plan.settings.ray))
            return run_evaluation(plan)

    with ExitStack() as stack:
        yield evaluate


def evolve(path: Path, settings: Settings, evaluate: Evaluate) -> dict[str, Any]:
    """Run one round on the library at `path`, and return its record. The same call resumes a round.

    1. The agent attempts `tasks` with a frozen copy of the current snapshot.
    2. For each category, the judge sees the two worst attempts and the best, and writes or revises one skill.
    3. `tasks.heldout` is scored with the old skills and the new. If the mean falls, the round is rolled back, and
       later rounds are shown what did harm. If a task faults on one side only, nothing is decided.
    """
    categories = _training_categories(settings)
    writer = run_coroutine(judge_as_writer(settings.verifier))
    if not writer:
        raise InputError("no model is given to write the skills; add judge=URL")
    try:
        with locked(path / INDEX):
            return _Round(Library(path), settings, evaluate).run(writer, categories)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{error.filename} cannot be written ({error.strerror}); name another library") from None


class _Round:
    """One round. Its files lie in a folder named after its inputs, so that the same inputs resume it."""

    def __init__(self, library: Library, settings: Settings, evaluate: Evaluate) -> None:
        self._library = library
        self._settings = settings
        self._evaluate = evaluate
        self._number = len(library.rounds) + 1
        self._parent = library.current
        self._skills = read_skills(self._parent)
        self._candidate = library.path / f"round-{self._number:04d}"
        overwrites = self._candidate.resolve() == self._parent.resolve()
        require(not overwrites, f"{self._parent} is current, and this round's name too; rename it, also in {INDEX}")
        inputs = digest([flat_settings(settings), [skill.as_file() for skill in self._skills]])
        self._work = library.path / "runs" / f"{self._candidate.name}-{inputs[:8]}"

    def run(self, writer: NoteWriter, categories: dict[str, str]) -> dict[str, Any]:
        """Run the round. Its evaluations read copies of the skills, so an edit to the library cannot reach them."""
        tasks = self._settings.tasks
        before = self._work / "skills-before"
        after = self._work / "skills-after"
        if not before.exists():
            write_snapshot(before, self._skills)
        if not after.exists():
            self._score("train", tasks.source, before)
            written = run_coroutine(self._distil(writer, categories))
            write_snapshot(after, list({skill.name: skill for skill in [*self._skills, *written]}.values()))
        names = [skill.name for skill in read_skills(after) if skill not in self._skills]
        entry: dict[str, Any] = {"round": self._number, "parent": self._parent.name, "written": names}
        entry |= {"snapshot": None, "before": None, "after": None, "kept": False}
        if names:
            old = self._score("before", tasks.heldout, before)
            new = self._score("after", tasks.heldout, after)
            if old.keys() != new.keys():
                lost = ", ".join(sorted(old.keys() ^ new.keys())[:3])
                raise ClawtreeError(
                    f"{lost} faulted on one side, so the round is undecided; the same command resumes it"
                )
            entry |= {"snapshot": self._candidate.name, "before": fmean(old.values()), "after": fmean(new.values())}
            entry["kept"] = entry["after"] >= entry["before"] - ROUNDING
            shutil.rmtree(self._candidate, ignore_errors=True)
            write_snapshot(self._candidate, read_skills(after))
        self._library.record(entry | {"runs": str(self._work.relative_to(self._library.path))})
        return entry | {"runs": str(self._work), "current": str(self._library.current)}

    def _score(self, name: str, source: str | None, skills: Path) -> dict[str, float]:
        """Evaluate `source` with these skills, and return each task's mean score."""
        log.info("Round %d: %s with %s", self._number, source, skills.name)
        settings = self._settings
        self._evaluate(
            replace(
                settings,
                tasks=replace(settings.tasks, source=source, heldout=None),
                harness=replace(settings.harness, name=["gui"]),
                gui=replace(settings.gui, skills=str(skills)),
                run=RunSettings(dir=str(self._work / name)),
            )
        )
        scores = defaultdict[str, list[float]](list)
        for rollout in evaluation_rollouts(self._work / name):
            scores[rollout.task].append(rollout.score or 0)
        if not scores:
            raise ClawtreeError(f"every task of {source} faulted; the same command resumes the round")
        return {task: fmean(own) for task, own in scores.items()}

    async def _distil(self, writer: NoteWriter, categories: dict[str, str]) -> list[Skill]:
        """Write at most one skill for each category. The writer never sees a held-out task."""
        run_dir = self._work / "train"
        harmful = self._library.rolled_back()
        groups = defaultdict[str, list[Rollout]](list)
        for rollout in evaluation_rollouts(run_dir):
            groups[categories[rollout.task]].append(rollout)
        writing = (distil(writer, run_dir, group, self._skills, harmful) for _, group in sorted(groups.items()))
        return [skill for skill in await asyncio.gather(*writing) if skill]


def _digests(tasks: TaskSet) -> set[str]:
    return {task_digest(tasks[index]) for index in range(len(tasks))}


def _training_categories(settings: Settings) -> dict[str, str]:
    """Check the two task sets, and return the category of each training task by id."""
    tasks = settings.tasks
    if not (tasks.source and tasks.heldout):
        raise InputError("a round learns on one set and is judged on another; add tasks=SET and tasks.heldout=SET")
    train = load_tasks(tasks.source, settings.seed, tasks.limit)
    heldout = load_tasks(tasks.heldout, settings.seed, tasks.limit)
    require("device" in train.needs and "device" in heldout.needs, "skills are for GUI tasks; give sets of those")
    shared = _digests(train) & _digests(heldout)
    require(not shared, f"{len(shared)} tasks of {tasks.heldout} are in {tasks.source} too; hold out other tasks")
    return {about.id: about.category for about in map(train.about, range(len(train)))}
