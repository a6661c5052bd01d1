"""The buffer: it hands out rollouts, keeps their books, and gives the learner finished groups.

Every assignment is reported exactly once, and is on disk before it is counted. The one exception is an assignment
whose task is set aside: that is taken back before a token is sampled.
"""

import asyncio
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.checker_checks import CheckerChecks, EngineRole
from clawtree.actors.buffer.evaluations import Endings, Evaluations
from clawtree.actors.buffer.fault_watch import CrashRate, FaultRate, LostTasks, describe_crash
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.task_draws import Screening, TaskDraws
from clawtree.actors.buffer.task_order import TaskOrder
from clawtree.actors.buffer.training_groups import TrainingBatch, TrainingGroups
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.bench.audit.probes import Flaw
from clawtree.bench.metrics import Scores
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.core.records.outcomes import CRASHES
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.rollout_log import RolloutLog, read_rollouts
from clawtree.core.storage.run_folder import invalidated_rollouts
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings

T = TypeVar("T")
_USUAL_BOUNDARIES = ("sandbox", "device", "harness", "worker", "proxy", "engine")
"""Exported from 0, so that their first fault shows as a rise."""


@dataclass
class Status:
    """`scored`, `score_sum`, `faults`, `crashes` and `set_aside` cover the whole run, across resumes."""

    in_flight: int = 0
    scored: int = 0
    score_sum: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    last_fault: str = ""
    crashes: Counter[str] = field(default_factory=Counter)
    """Scored rollouts on which a part crashed, by their end."""
    last_crash: str = ""
    set_aside: Counter[str] = field(default_factory=Counter)
    """Training tasks, by kind of reason."""
    last_set_aside: str = ""
    dropped_groups: int = 0
    flat_groups: int = 0
    left_out: int = 0
    reused: int = 0
    to_evaluate: int = 0


class RolloutBuffer:
    def __init__(
        self,
        run_dir: Path,
        harnesses: Mapping[str, float],
        seed: int,
        retries: int,
        max_fault_rate: float = 1.0,
        max_crash_rate: float = 1.0,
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
        self._controls = CheckerChecks()
        self._evaluations = Evaluations(harnesses, seed, invalidated_rollouts(run_dir))
        self._training: TrainingGroups | None = None
        self._lost = LostTasks()
        self._fault_rate = FaultRate(max_fault_rate)
        self._crash_rate = CrashRate(max_crash_rate)
        self._failure: Exception | None = None
        self._wait: tuple[float, float | None] = 0.0, None
        """The learner's earlier waits, and the start of its present one."""
        with writing_to(run_dir):
            self._log = RolloutLog(run_dir)
        for rollout in read_rollouts(run_dir):
            self._count(rollout)
        self._status.last_fault = ""
        self._status.last_crash = ""

    async def status(self) -> Status:
        status = replace(self._status, to_evaluate=self._evaluations.left)
        if draws := self._draws:
            status.set_aside = draws.reasons
            status.last_set_aside = draws.last_reason
        return status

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
        self._evaluations.begin(tasks, attempts, version)
        await self._notify()
        await self._when(lambda: True if self._evaluations.left == 0 else None)
        self._lost.clear()
        return self._evaluations.scores()

    async def last_faults(self) -> dict[tuple[str, str], str]:
        """Of evaluation rollouts, by harness and task."""
        return self._evaluations.last_faults

    async def endings(self) -> Endings:
        return self._evaluations.endings()

    async def start_training(
        self,
        tasks: TaskSet,
        schedule: Schedule,
        algorithm: AlgorithmSettings,
        reusable: Sequence[Rollout] = (),
        order: TaskOrder | None = None,
        screening: Screening | None = None,
    ) -> None:
        """`reusable` are scored rollouts on disk, which take their places if they are still fresh enough."""
        draws = TaskDraws(self._run_dir, screening) if screening else None
        async with self._changed:
            groups = TrainingGroups(tasks, self._harnesses, self._seed, schedule, algorithm, reusable, order, draws)
            self._training = groups
            while groups.reusable and self._open_next():  # Before any goes stale.
                pass
            self._changed.notify_all()

    async def set_version(self, version: int) -> None:
        """Call it once the engine is known to sample from this version."""
        self._groups.schedule.version = version
        await self._notify()

    async def take(self) -> TrainingBatch:
        waited_s, since = self._wait = self._wait[0], time.monotonic()
        try:
            return await self._when(self._groups.take)
        finally:
            self._wait = waited_s + time.monotonic() - since, None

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

    async def claim_checker_check(self, assignment: Assignment) -> EngineRole:
        """A worker that is told to try the task then calls `pass_control`, or reports a fault."""
        task = assignment.task.id
        must_try = assignment.ticket not in self._held
        if not must_try:
            must_try = await self._controls.claim((assignment.phase, task), assignment.ticket)
        draws = self._draws if assignment.phase == "train" else None
        if draws and draws.is_refused(task) and assignment.ticket not in self._held:
            return "skip"
        if not must_try:
            return "none"
        return "probe" if draws and draws.needs_probes(task) else "control"

    async def pass_control(self, ticket: str) -> None:
        self._controls.settle(ticket, passed=True)

    async def report_probes(self, task: str, flaw: Flaw | None) -> None:
        """A flaw sets the task aside, and takes its assignments back."""
        assert self._draws is not None
        try:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                self._draws.note_probes(task, flaw)
            if flaw:
                self._withdraw(task)
        finally:
            await self._notify()

    async def report(self, assignment: Assignment, rollout: Rollout) -> None:
        """One that has been written off is not counted again."""
        if self._held.pop(assignment.ticket, None):
            await asyncio.shield(self._book(assignment, rollout))

    async def mark_dead(self, worker: str, cause: str) -> None:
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
    def _groups(self) -> TrainingGroups:
        assert self._training is not None
        return self._training

    @property
    def _draws(self) -> TaskDraws | None:
        return self._training.draws if self._training else None

    def _states(self) -> dict[str, int]:
        return {
            "queued": len(self._queue),
            "running": self._status.in_flight,
            "ready": self._training.ready_rollouts if self._training else 0,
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
        self._stop_for(self._crash_rate.count(rollout))
        self._status.in_flight -= 1
        if rollout.fault and assignment.retry < self._retries:
            await asyncio.sleep(0 if rollout.fault == "worker" else self._retry_wait_s * (assignment.retry + 1))
            if self._is_wanted(assignment):
                self._queue.appendleft(replace(assignment, retry=assignment.retry + 1))
        elif self._is_wanted(assignment):
            self._settle(rollout)
        await self._notify()

    def _next(self) -> Assignment | None:
        if self._queue:
            return self._queue.popleft()
        left = self._evaluations.left
        if assignment := next(self._evaluations.assignments, None):
            return assignment
        if self._evaluations.left != left:
            self._changed.notify_all()
        while self._training and not self._queue and self._open_next():
            pass
        return self._queue.popleft() if self._queue else None

    def _open_next(self) -> bool:
        """Open a group, if the schedule admits one."""
        if draws := self._draws:
            self._require_tasks(draws)
        if self._failure or (number := self._groups.schedule.admit()) is None:
            return False
        with writing_to(self._run_dir):
            wanted, reused = self._groups.open(number)
        self._queue += wanted
        for rollout in reused:
            self._status.reused += 1
            self._settle(rollout)
            self._changed.notify_all()
        return True

    def _require_tasks(self, draws: TaskDraws) -> None:
        if self._groups.all_set_aside:
            self._stop_for(draws.explain_all_refused())
            self._changed.notify_all()

    def _is_wanted(self, assignment: Assignment) -> bool:
        return assignment.phase == "eval" or self._groups.is_open(assignment.group)

    def _withdraw(self, task: str) -> None:
        self._groups.withdraw(task)
        self._queue = deque(filter(self._is_wanted, self._queue))
        for ticket, (_, assignment) in list(self._held.items()):
            if not self._is_wanted(assignment):
                del self._held[ticket]
                self._status.in_flight -= 1
                self._controls.settle(ticket, passed=True)

    def _count(self, rollout: Rollout) -> None:
        if rollout.fault:
            self._status.faults[rollout.fault] += 1
            self._status.last_fault = f"{rollout.fault}: {rollout.detail}"
        elif rollout.score is not None:
            self._status.scored += 1
            self._status.score_sum += rollout.score
            if rollout.end in CRASHES:
                self._status.crashes[rollout.end] += 1
                self._status.last_crash = describe_crash(rollout)
        if rollout.phase == "eval":
            self._evaluations.note(rollout)

    def _settle(self, rollout: Rollout) -> None:
        """It is the last try at its place."""
        if rollout.phase == "eval":
            self._evaluations.left -= 1
            reason = self._lost.settle(rollout, usable=not rollout.fault)
            # An evaluation that has scores goes on: it is finite, and a resumed one retries just its broken tasks.
            self._stop_for(None if self._evaluations.has_scored else reason)
            return
        usable = not rollout.fault and is_trainable(rollout, self._groups.algorithm)
        self._status.left_out += not rollout.fault and not usable
        self._stop_for(self._lost.settle(rollout, usable))
        why_replaced = self._groups.settle(rollout, usable)
        self._status.dropped_groups += why_replaced == "small"
        self._status.flat_groups += why_replaced == "flat"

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
