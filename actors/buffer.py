"""The buffer: it hands out rollouts, keeps their books, and gives the learner finished groups.

Every assignment is reported exactly once, and is on disk before it is counted.
"""

import asyncio
import functools
import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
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
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings

T = TypeVar("T")
Scores = dict[str, dict[str, list[float]]]
"""By harness and task."""
MAX_LOST_TASKS = 16
"""The run stops once this many tasks in a row have rollouts that use up their retries, with none scored between."""
_NOTHING_TO_TRAIN = "gave nothing to train on; see algorithm.labels and algorithm.max_leaves"


@dataclass(frozen=True)
class Assignment:
    task: Task
    harness: str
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
    flat_groups: int = 0
    left_out: int = 0
    to_evaluate: int = 0


@dataclass
class _OpenGroup:
    waiting_for: int
    rollouts: Group = field(default_factory=list)


class RolloutBuffer:
    def __init__(
        self, run_dir: Path, harnesses: Mapping[str, float], seed: int, retries: int, retry_wait_s: float = 1.0
    ) -> None:
        self._harnesses = harnesses
        self._seed = seed
        self._retries = retries
        self._retry_wait_s = retry_wait_s
        self._status = Status()
        self._changed = asyncio.Condition()
        self._queue: deque[Assignment] = deque()
        self._evaluation: Iterator[Assignment] = iter(())
        self._training: tuple[TaskSet, Schedule, AlgorithmSettings] | None = None
        self._groups: dict[int, _OpenGroup] = {}
        self._scores: dict[tuple[int, str, str, int], float] = {}
        """Of evaluation rollouts, by version, harness, task and member."""
        self._lost: set[int] = set()
        """The groups that have lost a rollout since the last score."""
        self._replaced = 0
        """Groups with equal scores, since the last step."""
        self._failure: Exception | None = None
        self._log = RolloutLog(run_dir)
        for rollout in read_rollouts(run_dir):
            self._count(rollout)

    async def status(self) -> Status:
        return self._status

    async def evaluate(self, tasks: TaskSet, attempts: int, version: int) -> Scores:
        """Every harness attempts every task. Rollouts that are already on disk are not run again."""
        ids: list[str] = []

        def assignments() -> Iterator[Assignment]:
            groups = itertools.count()
            for index in range(len(tasks)):
                task = tasks[index]
                ids.append(task.id)
                for harness, group in zip(self._harnesses, groups, strict=False):
                    for member in range(attempts):
                        if (version, harness, task.id, member) in self._scores:
                            self._status.to_evaluate -= 1
                        else:
                            yield self._assignment(task, harness, "eval", group, member, version)

        def scores(harness: str, task: str) -> list[float]:
            keys = ((version, harness, task, member) for member in range(attempts))
            return [self._scores[key] for key in keys if key in self._scores]

        self._status.to_evaluate, self._evaluation = len(tasks) * len(self._harnesses) * attempts, assignments()
        await self._notify()
        await self._when(lambda: True if self._status.to_evaluate == 0 else None)
        return {harness: {task: scores(harness, task) for task in ids} for harness in self._harnesses}

    async def start_training(self, tasks: TaskSet, schedule: Schedule, algorithm: AlgorithmSettings) -> None:
        self._training = tasks, schedule, algorithm
        # Later versions are about to be trained anew, so what they once scored no longer holds.
        self._scores = {key: score for key, score in self._scores.items() if key[0] <= schedule.version}
        await self._notify()

    async def set_version(self, version: int) -> None:
        """Call it once the engine is known to sample from this version."""
        self._schedule.version = version
        await self._notify()

    async def take(self) -> TrainingBatch:
        numbers = await self._when(self._schedule.take)
        self._replaced = 0
        groups = [sorted(self._groups.pop(number).rollouts, key=lambda rollout: rollout.member) for number in numbers]
        return TrainingBatch(groups, self._schedule.position)

    async def assign(self) -> Assignment:
        assignment = await self._when(self._next)
        self._status.in_flight += 1
        return assignment

    async def report(self, assignment: Assignment, rollout: Rollout) -> None:
        await self.store(rollout)
        self._status.in_flight -= 1
        if rollout.fault and assignment.retry < self._retries:
            await asyncio.sleep(self._retry_wait_s * (assignment.retry + 1))
            self._queue.appendleft(replace(assignment, retry=assignment.retry + 1))
        else:
            self._settle(rollout)
        await self._notify()

    async def store(self, rollout: Rollout) -> None:
        await asyncio.to_thread(self._log.append, rollout)
        self._count(rollout)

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
        tasks, schedule, algorithm = self._training
        epoch, offset = divmod(number, len(tasks))
        task = tasks[_task_order(len(tasks), derive_seed(self._seed, epoch))[offset]]
        draws = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = draws.choices(list(self._harnesses), list(self._harnesses.values()))
        self._groups[number] = _OpenGroup(algorithm.group_size)
        for member in range(algorithm.group_size):
            self._queue.append(self._assignment(task, harness, "train", number, member, schedule.version))
        return self._queue.popleft()

    def _assignment(self, task: Task, harness: str, phase: Phase, group: int, member: int, version: int) -> Assignment:
        return Assignment(task, harness, phase, group, member, version, derive_seed(self._seed, phase, group, member))

    def _count(self, rollout: Rollout) -> None:
        if rollout.fault:
            self._status.faults[rollout.fault] += 1
            self._status.last_fault = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None:
            self._status.scored += 1
            self._status.score_sum += rollout.score
            if rollout.phase == "eval":
                self._scores[rollout.version, rollout.harness, rollout.task, rollout.member] = rollout.score

    def _settle(self, rollout: Rollout) -> None:
        usable = not rollout.fault
        if usable and rollout.phase == "train" and self._training and not is_trainable(rollout, self._training[2]):
            usable = False
            self._status.left_out += 1
        self._lost = set() if usable else self._lost | {rollout.group}
        # An evaluation that has scores goes on: it is finite, and a resumed one retries just its broken tasks.
        if len(self._lost) >= MAX_LOST_TASKS and (rollout.phase == "train" or not self._scores):
            cause = f"faulted; {self._status.last_fault}" if rollout.fault else _NOTHING_TO_TRAIN
            self._failure = ClawtreeError(f"{len(self._lost)} tasks in a row {cause}")
        if rollout.phase == "eval":
            self._status.to_evaluate -= 1
            return
        group = self._groups[rollout.group]
        group.waiting_for -= 1
        if usable:
            group.rollouts.append(rollout)
        if group.waiting_for:
            return
        assert self._training is not None
        algorithm = self._training[2]
        if len(group.rollouts) < algorithm.min_group:
            self._status.dropped_groups += 1
        elif self._replaced < algorithm.replace_flat and len({each.score for each in group.rollouts}) == 1:
            self._replaced += 1
            self._status.flat_groups += 1
        else:
            self._schedule.finish(rollout.group)
            return
        self._schedule.drop(rollout.group)
        del self._groups[rollout.group]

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
