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
from clawtree.assistant.writer import Writer, judge_as_writer
from clawtree.bench.tasks.sources import load_tasks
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
    """The evaluations share one Ray, which starts once the first has passed its checks."""

    def evaluate(settings: Settings) -> dict[str, Any]:
        with prepare("eval", settings) as plan:
            from clawtree.actors.runtime.cluster import ray_cluster
            from clawtree.jobs.evaluate.job import run_evaluation

            stack.enter_context(ray_cluster(plan.settings.ray))
            return run_evaluation(plan)

    with ExitStack() as stack:
        yield evaluate


def evolve(path: Path, settings: Settings, evaluate: Evaluate) -> dict[str, Any]:
    """The same call resumes a round that was cut short."""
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
    def __init__(self, library: Library, settings: Settings, evaluate: Evaluate) -> None:
        self._library, self._settings, self._evaluate = library, settings, evaluate
        self._number = len(library.rounds) + 1
        self._parent = library.current
        self._skills = read_skills(self._parent)
        self._candidate = library.path / f"round-{self._number:04d}"
        overwrites = self._candidate.resolve() == self._parent.resolve()
        require(not overwrites, f"{self._parent} is current, and this round's name too; rename it, also in {INDEX}")
        inputs = digest([flat_settings(settings), [skill.as_file() for skill in self._skills]])
        self._work = library.path / "runs" / f"{self._candidate.name}-{inputs[:8]}"

    def run(self, writer: Writer, categories: dict[str, str]) -> dict[str, Any]:
        """The runs read copies, so an edit to the library cannot reach a round that is under way."""
        tasks, before, after = self._settings.tasks, self._work / "skills-before", self._work / "skills-after"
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
            old, new = self._score("before", tasks.heldout, before), self._score("after", tasks.heldout, after)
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
        """By task."""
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

    async def _distil(self, writer: Writer, categories: dict[str, str]) -> list[Skill]:
        """At most one skill for each category. Held-out traces are never shown."""
        run_dir, harmful = self._work / "train", self._library.rolled_back()
        groups = defaultdict[str, list[Rollout]](list)
        for rollout in evaluation_rollouts(run_dir):
            groups[categories[rollout.task]].append(rollout)
        writing = (distil(writer, run_dir, group, self._skills, harmful) for _, group in sorted(groups.items()))
        return [skill for skill in await asyncio.gather(*writing) if skill]


def _training_categories(settings: Settings) -> dict[str, str]:
    """By task id."""
    tasks = settings.tasks
    if not (tasks.source and tasks.heldout):
        raise InputError("a round learns on one set and is judged on another; add tasks=SET and tasks.heldout=SET")
    train, heldout = (load_tasks(source, settings.seed, tasks.limit) for source in (tasks.source, tasks.heldout))
    require("device" in train.needs and "device" in heldout.needs, "skills are for GUI tasks; give sets of those")
    shared = set.intersection(*({task_digest(own[index]) for index in range(len(own))} for own in (train, heldout)))
    require(not shared, f"{len(shared)} tasks of {tasks.heldout} are in {tasks.source} too; hold out other tasks")
    return {about.id: about.category for about in map(train.about, range(len(train)))}
