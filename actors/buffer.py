"""The buffer: it hands out rollouts, keeps their books, and gives the learner finished groups.

Every assignment is reported exactly once, and is on disk before it is counted.
"""

import asyncio
import functools
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from clawtree.actors.schedule import Schedule
from clawtree.bench.task import Task, TaskSet
from clawtree.core.checkpoints import DataPosition
from clawtree.core.errors import ClawtreeError
from clawtree.core.records import Group, Phase, Rollout
from clawtree.core.rollout_log import RolloutLog, read_rollouts
from clawtree.core.seeds import derive_seed

T = TypeVar("T")
MIN_GROUP = 2
MAX_LOST_TASKS = 16
"""The run stops once this many tasks in a row have rollouts that use up their retries, with none scored between."""


@dataclass(frozen=True)
class Assignment:
    task: Task
    phase: Phase
    group: int
    member: int
    version: int
    seed: int
    retry: int = 0


@dataclass(frozen=True)
class TrainingBatch:
    groups: list[Group]
    position: DataPosition
    """Where the data stands once these groups are trained."""


@dataclass
class Status:
    """`scored`, `score_sum` and `faults` cover the whole run, across resumes."""

    in_flight: int = 0
    scored: int = 0
    score_sum: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    last_fault: str = ""
    dropped_groups: int = 0
    to_evaluate: int = 0


@dataclass
class _OpenGroup:
    waiting_for: int
    rollouts: Group = field(default_factory=list)


class RolloutBuffer:
    def __init__(self, run_dir: Path, seed: int, retries: int, retry_wait_s: float = 1.0) -> None:
        self._seed = seed
        self._retries = retries
        self._retry_wait_s = retry_wait_s
        self._status = Status()
        self._changed = asyncio.Condition()
        self._queue: deque[Assignment] = deque()
        self._evaluation: Iterator[Assignment] = iter(())
        self._training: tuple[TaskSet, Schedule, int] | None = None
        self._groups: dict[int, _OpenGroup] = {}
        self._scores: dict[tuple[int, str, int], float] = {}
        """Of evaluation rollouts, by version, task and member."""
        self._lost: set[int] = set()
        """The groups that have lost a rollout since the last score."""
        self._failure: Exception | None = None
        self._log = RolloutLog(run_dir)
        for rollout in read_rollouts(run_dir):
            self._count(rollout)

    async def status(self) -> Status:
        return self._status

    async def evaluate(self, tasks: TaskSet, attempts: int, version: int) -> dict[str, list[float]]:
        """Each task's scores at this version. Rollouts that are already on disk are not run again."""
        ids: list[str] = []

        def assignments() -> Iterator[Assignment]:
            for index in range(len(tasks)):
                task = tasks[index]
                ids.append(task.id)
                for member in range(attempts):
                    if (version, task.id, member) in self._scores:
                        self._status.to_evaluate -= 1
                    else:
                        yield self._assignment(task, "eval", index, member, version)

        self._status.to_evaluate, self._evaluation = len(tasks) * attempts, assignments()
        await self._notify()
        await self._when(lambda: True if self._status.to_evaluate == 0 else None)
        found = {id: [self._scores.get((version, id, member)) for member in range(attempts)] for id in ids}
        return {id: [score for score in scores if score is not None] for id, scores in found.items()}

    async def start_training(self, tasks: TaskSet, schedule: Schedule, group_size: int) -> None:
        self._training = tasks, schedule, group_size
        # Later versions are about to be trained anew, so what they once scored no longer holds.
        self._scores = {key: score for key, score in self._scores.items() if key[0] <= schedule.version}
        await self._notify()

    async def set_version(self, version: int) -> None:
        """Call it once the engine is known to sample from this version."""
        self._schedule.version = version
        await self._notify()

    async def take(self) -> TrainingBatch:
        numbers = await self._when(self._schedule.take)
        groups = [sorted(self._groups.pop(number).rollouts, key=lambda rollout: rollout.member) for number in numbers]
        return TrainingBatch(groups, self._schedule.position)

    async def assign(self) -> Assignment:
        assignment = await self._when(self._next)
        self._status.in_flight += 1
        return assignment

    async def report(self, assignment: Assignment, rollout: Rollout) -> None:
        await asyncio.to_thread(self._log.append, rollout)
        self._count(rollout)
        self._status.in_flight -= 1
        if rollout.fault and assignment.retry < self._retries:
            await asyncio.sleep(self._retry_wait_s * (assignment.retry + 1))
            self._queue.appendleft(replace(assignment, retry=assignment.retry + 1))
        else:
            self._settle(rollout)
        await self._notify()

    async def close(self) -> None:
        self._log.close()

    @property
    def _schedule(self) -> Schedule:
        assert self._training is not None
        return self._training[1]

    def _next(self) -> Assignment | None:
        if self._queue:
            return self._queue.popleft()
        left = self._status.to_evaluate
        if assignment := next(self._evaluation, None):
            return assignment
        if self._status.to_evaluate != left:
            self._changed.notify_all()
        if self._training is None or (number := self._schedule.admit()) is None:
            return None
        tasks, schedule, size = self._training
        epoch, offset = divmod(number, len(tasks))
        task = tasks[_task_order(len(tasks), derive_seed(self._seed, epoch))[offset]]
        self._groups[number] = _OpenGroup(size)
        self._queue.extend(self._assignment(task, "train", number, member, schedule.version) for member in range(size))
        return self._queue.popleft()

    def _assignment(self, task: Task, phase: Phase, group: int, member: int, version: int) -> Assignment:
        return Assignment(task, phase, group, member, version, derive_seed(self._seed, phase, group, member))

    def _count(self, rollout: Rollout) -> None:
        if rollout.fault:
            self._status.faults[rollout.fault] += 1
            self._status.last_fault = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None:
            self._status.scored += 1
            self._status.score_sum += rollout.score
            if rollout.phase == "eval":
                self._scores[rollout.version, rollout.task, rollout.member] = rollout.score

    def _settle(self, rollout: Rollout) -> None:
        self._lost = self._lost | {rollout.group} if rollout.fault else set()
        # An evaluation that has scores goes on: it is finite, and a resumed one retries just its broken tasks.
        if len(self._lost) >= MAX_LOST_TASKS and (rollout.phase == "train" or not self._scores):
            self._failure = ClawtreeError(f"{len(self._lost)} tasks in a row faulted; {self._status.last_fault}")
        if rollout.phase == "eval":
            self._status.to_evaluate -= 1
            return
        group = self._groups[rollout.group]
        group.waiting_for -= 1
        if not rollout.fault:
            group.rollouts.append(rollout)
        if group.waiting_for:
            return
        if len(group.rollouts) >= MIN_GROUP:
            self._schedule.finish(rollout.group)
        else:
            self._schedule.drop(rollout.group)
            del self._groups[rollout.group]
            self._status.dropped_groups += 1

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    async def _when(self, attempt: Callable[[], T | None]) -> T:
        async with self._changed:
            while not self._failure:
                if (result := attempt()) is not None:
                    return result
                await self._changed.wait()
            raise self._failure


@functools.lru_cache(maxsize=2)
def _task_order(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
