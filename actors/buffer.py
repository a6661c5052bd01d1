"""The buffer: it hands out rollouts, keeps their books, and gives the learner finished groups.

Every assignment is reported exactly once, and is on disk before it is counted.
"""

import asyncio
import functools
import itertools
import random
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from clawtree.actors.controls import Controls
from clawtree.actors.fault_watch import FaultRate, LostTasks
from clawtree.actors.gui.screens import join_lookalikes
from clawtree.actors.schedule import Schedule
from clawtree.actors.telemetry.metrics import Reading
from clawtree.bench.metrics import Scores
from clawtree.bench.task import Task, TaskSet
from clawtree.core.checkpoints import DataPosition
from clawtree.core.disk import writing_to
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.core.records import Group, Phase, Rollout, sampled_versions
from clawtree.core.rollout_log import RolloutLog, read_rollouts
from clawtree.core.run_folder import void_rollouts
from clawtree.core.seeds import derive_seed
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings

T = TypeVar("T")
_USUAL_BOUNDARIES = ("sandbox", "device", "harness", "worker", "proxy", "engine")
"""Exported from 0, so that their first fault shows as a rise."""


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
    ticket: str = ""
    """New for each time that it is handed out."""

    def new_rollout(self) -> Rollout:
        return Rollout(
            id=secrets.token_hex(8),
            task=self.task.id,
            harness=self.harness,
            phase=self.phase,
            group=self.group,
            member=self.member,
            version=self.version,
        )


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
    reused: int = 0
    to_evaluate: int = 0


@dataclass
class _OpenGroup:
    waiting_for: int
    rollouts: Group = field(default_factory=list)


class RolloutBuffer:
    def __init__(
        self,
        run_dir: Path,
        harnesses: Mapping[str, float],
        seed: int,
        retries: int,
        max_fault_rate: float = 1.0,
        retry_wait_s: float = 1.0,
    ) -> None:
        self._run_dir = run_dir
        self._harnesses = harnesses
        self._seed = seed
        self._retries = retries
        self._retry_wait_s = retry_wait_s
        self._status = Status()
        self._changed = asyncio.Condition()
        self._queue: deque[Assignment] = deque()
        self._held: dict[str, tuple[str, Assignment]] = {}
        """By ticket, with the worker that has it."""
        self._written_off: set[str] = set()
        self._controls = Controls()
        self._evaluation: Iterator[Assignment] = iter(())
        self._training: tuple[TaskSet, Schedule, AlgorithmSettings] | None = None
        self._groups: dict[int, _OpenGroup] = {}
        self._scores: dict[tuple[int, str, str, int], float] = {}
        """Of evaluation rollouts, by version, harness, task and member."""
        self._has_evaluated = False
        self._last_faults: dict[tuple[str, str], str] = {}
        self._void = void_rollouts(run_dir)
        self._leftovers: defaultdict[int, Group] = defaultdict(list)
        self._lost = LostTasks()
        self._fault_rate = FaultRate(max_fault_rate)
        self._replaced = 0
        """Groups with equal scores, since the last step."""
        self._failure: Exception | None = None
        self._wait: tuple[float, float | None] = 0.0, None
        """The learner's earlier waits, and the start of its present one."""
        with writing_to(run_dir):
            self._log = RolloutLog(run_dir)
        for rollout in read_rollouts(run_dir):
            self._count(rollout)
        self._status.last_fault = ""

    async def status(self) -> Status:
        return self._status

    def status_line(self) -> str:
        return " | ".join(f"{count:,} {state}" for state, count in self._states().items())

    def readings(self) -> list[Reading]:
        faults, (waited_s, since) = dict.fromkeys(_USUAL_BOUNDARIES, 0) | self._status.faults, self._wait
        return [
            *(Reading("rollouts", count, {"state": state}) for state, count in self._states().items()),
            *(Reading("faults", count, {"boundary": boundary}) for boundary, count in faults.items()),
            Reading("learner_wait_seconds", waited_s + (time.monotonic() - since if since else 0)),
        ]

    async def evaluate(self, tasks: TaskSet, attempts: int, version: int) -> Scores:
        """Every harness attempts every task, ahead of new groups. Scores on disk that still count are reused.

        The engines must stay at `version` until it returns.
        """
        ids: list[str] = []
        self._scores = {key: score for key, score in self._scores.items() if key[0] >= version}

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
        self._lost.clear()
        return {harness: {task: scores(harness, task) for task in ids} for harness in self._harnesses}

    async def last_faults(self) -> dict[tuple[str, str], str]:
        """Of evaluation rollouts, by harness and task."""
        return self._last_faults

    async def start_training(
        self, tasks: TaskSet, schedule: Schedule, algorithm: AlgorithmSettings, leftovers: Sequence[Rollout] = ()
    ) -> None:
        """`leftovers` are scored rollouts on disk, which take their places if they are still fresh enough."""
        for rollout in leftovers:
            self._leftovers[rollout.group].append(rollout)
        async with self._changed:
            self._training = tasks, schedule, algorithm
            while self._leftovers and (number := schedule.admit()) is not None:  # Before a step makes any stale.
                self._open(number)
            self._changed.notify_all()

    async def set_version(self, version: int) -> None:
        """Call it once the engine is known to sample from this version."""
        self._schedule.version = version
        await self._notify()

    async def take(self) -> TrainingBatch:
        waited_s, since = self._wait = self._wait[0], time.monotonic()
        try:
            numbers = await self._when(self._schedule.take)
        finally:
            self._wait = waited_s + time.monotonic() - since, None
        self._replaced = 0
        groups = [sorted(self._groups.pop(number).rollouts, key=lambda rollout: rollout.member) for number in numbers]
        return TrainingBatch(groups, self._schedule.position)

    async def assign(self, worker: str = "") -> Assignment:
        def take_next() -> Assignment | None:
            if worker in self._written_off:  # Its request outlives it.
                raise Fault("worker", "it has been replaced")
            with self._stopping_on_errors():
                assignment = self._next()
            if assignment:
                assignment = replace(assignment, ticket=secrets.token_hex(8))
                self._held[assignment.ticket] = worker, assignment
                self._status.in_flight += 1
            return assignment

        return await self._when(take_next)

    async def claim_control(self, assignment: Assignment) -> bool:
        """Whether its worker must try the task's checker, and then call `pass_control` or report."""
        task = assignment.phase, assignment.task.id
        return assignment.ticket not in self._held or await self._controls.claim(task, assignment.ticket)

    async def pass_control(self, ticket: str) -> None:
        self._controls.settle(ticket, passed=True)

    async def report(self, assignment: Assignment, rollout: Rollout) -> None:
        """One that has been written off is not counted again."""
        if self._held.pop(assignment.ticket, None):
            await asyncio.shield(self._book(assignment, rollout))

    async def write_off(self, worker: str, cause: str) -> None:
        """What a lost worker held has faulted."""
        self._written_off.add(worker)
        lost = [self._held.pop(ticket)[1] for ticket, (holder, _) in list(self._held.items()) if holder == worker]
        faults = (replace(each.new_rollout(), fault="worker", end="fault", detail=cause) for each in lost)
        await asyncio.gather(*map(self._book, lost, faults), self._notify())

    async def store(self, rollout: Rollout) -> None:
        await asyncio.to_thread(self._log.append, rollout)
        self._count(rollout)

    async def close(self) -> None:
        self._log.close()

    @property
    def _schedule(self) -> Schedule:
        assert self._training is not None
        return self._training[1]

    def _states(self) -> dict[str, int]:
        return {
            "queued": len(self._queue),
            "running": self._status.in_flight,
            "ready": sum(len(group.rollouts) for group in list(self._groups.values())),
            "scored": self._status.scored,
            "faulted": self._status.faults.total(),
        }

    async def _book(self, assignment: Assignment, rollout: Rollout) -> None:
        self._controls.settle(assignment.ticket, passed=False)
        try:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                await self.store(rollout)
        except ClawtreeError:
            await self._notify()
            raise
        if rollout.phase == "train":
            self._stop_for(self._fault_rate.count(rollout, self._status.in_flight))
        self._status.in_flight -= 1
        if rollout.fault and assignment.retry < self._retries:
            await asyncio.sleep(0 if rollout.fault == "worker" else self._retry_wait_s * (assignment.retry + 1))
            self._queue.appendleft(replace(assignment, retry=assignment.retry + 1))
        else:
            self._settle(rollout)
        await self._notify()

    def _next(self) -> Assignment | None:
        if self._queue:
            return self._queue.popleft()
        left = self._status.to_evaluate
        if assignment := next(self._evaluation, None):
            return assignment
        if self._status.to_evaluate != left:
            self._changed.notify_all()
        while self._training and not self._queue and (number := self._schedule.admit()) is not None:
            self._open(number)
        return self._queue.popleft() if self._queue else None

    def _open(self, number: int) -> None:
        assert self._training is not None
        tasks, schedule, algorithm = self._training
        task = tasks[task_index(number, len(tasks), self._seed)]
        draws = random.Random(derive_seed(self._seed, "harness", number))
        (harness,) = draws.choices(list(self._harnesses), list(self._harnesses.values()))
        self._groups[number] = _OpenGroup(algorithm.group_size)
        done = {r.member: r for r in self._leftovers.pop(number, []) if (r.task, r.harness) == (task.id, harness)}
        for member in range(algorithm.group_size):
            if member in done and schedule.backdate(number, min(sampled_versions(done[member]))):
                self._status.reused += 1
                self._settle(done[member])
                self._changed.notify_all()
            else:
                self._queue.append(self._assignment(task, harness, "train", number, member, schedule.version))

    def _assignment(self, task: Task, harness: str, phase: Phase, group: int, member: int, version: int) -> Assignment:
        return Assignment(task, harness, phase, group, member, version, derive_seed(self._seed, phase, group, member))

    def _count(self, rollout: Rollout) -> None:
        if rollout.fault:
            self._status.faults[rollout.fault] += 1
            self._status.last_fault = f"{rollout.fault}: {rollout.detail}"
            if rollout.phase == "eval":
                self._last_faults[rollout.harness, rollout.task] = self._status.last_fault
        elif rollout.score is not None:
            self._status.scored += 1
            self._status.score_sum += rollout.score
            if rollout.phase == "eval" and rollout.id not in self._void:
                self._has_evaluated = True
                self._scores[rollout.version, rollout.harness, rollout.task, rollout.member] = rollout.score

    def _settle(self, rollout: Rollout) -> None:
        usable = not rollout.fault
        if usable and rollout.phase == "train" and self._training and not is_trainable(rollout, self._training[2]):
            usable = False
            self._status.left_out += 1
        reason = self._lost.settle(rollout, usable)
        # An evaluation that has scores goes on: it is finite, and a resumed one retries just its broken tasks.
        if rollout.phase == "train" or not self._has_evaluated:
            self._stop_for(reason)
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
        join_lookalikes(group.rollouts)
        if len(group.rollouts) < algorithm.min_group:
            self._status.dropped_groups += 1
        elif self._replaced < algorithm.replace_flat and is_flat(group.rollouts, algorithm):
            self._replaced += 1
            self._status.flat_groups += 1
        else:
            self._schedule.finish(rollout.group)
            return
        self._schedule.drop(rollout.group)
        del self._groups[rollout.group]

    @contextmanager
    def _stopping_on_errors(self) -> Iterator[None]:
        """An assignment has left the books by then, so going on would mean waiting for it for ever."""
        try:
            yield
        except Exception as error:
            own = isinstance(error, ClawtreeError) and not isinstance(error, Fault)
            cause = f"the buffer failed ({type(error).__name__}: {error}); the same command resumes the run"
            self._failure = self._failure or (error if own else ClawtreeError(cause))
            raise self._failure from error

    def _stop_for(self, reason: str | None) -> None:
        if reason and not self._failure:
            self._failure = ClawtreeError(reason)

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


def is_flat(group: Group, algorithm: AlgorithmSettings) -> bool:
    """Whether it may be replaced. Equal scores still give a gradient where a GUI agent's steps count."""
    if len({each.score for each in group}) > 1:
        return False
    steps = [call.step for each in group for call in each.calls if call.step]
    if steps and algorithm.name == "gigpo":
        from clawtree.trainer.algorithms.gigpo import advantages  # Few buffers need PyTorch.

        return not advantages(group, algorithm).any()
    return all(step.reward is None for step in steps)


def task_index(group: int, count: int, seed: int) -> int:
    """Which of `count` tasks a training group gets. Each is used once before any is used again."""
    epoch, offset = divmod(group, count)
    return _task_order(count, derive_seed(seed, epoch))[offset]


@functools.lru_cache(maxsize=2)
def _task_order(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
