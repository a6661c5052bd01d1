"""The rollout buffer: it hands assignments to the rollout workers, and finished groups to the learner.

    worker:   assign -> claim_checker_check -> (the rollout) -> accept, by way of writers.py
    driver:   start_training, then for each step: take -> (the update) -> set_version

Every assignment is reported exactly once, and is on disk before it is counted. The one exception is an assignment
whose task is set aside: that is taken back before a token is sampled.

The buffer keeps only the rollouts' outlines. The learner reads their tokens from the run folder.
"""

import asyncio
import itertools
import logging
import secrets
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.checker_checks import CheckerChecks, CheckerDuty
from clawtree.actors.buffer.evaluations import Endings, Evaluations
from clawtree.actors.buffer.fault_watch import CrashRate, FaultRate, LostTasks
from clawtree.actors.buffer.hints.hints import Hints
from clawtree.actors.buffer.placement import Placement
from clawtree.actors.buffer.resuming.call_files import CallFiles, Piece, Record
from clawtree.actors.buffer.resuming.cut_rollouts import CutRollouts
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.buffer.status import BufferStatus, Stopwatch
from clawtree.actors.buffer.task_draws import Screening, TaskDraws
from clawtree.actors.buffer.task_order import Order
from clawtree.actors.buffer.training_groups import TrainingBatch, TrainingGroups
from clawtree.actors.buffer.writers import LogWriter, hand_in
from clawtree.actors.runtime.channel import answer_requests
from clawtree.actors.runtime.channel_calls import call_pickled
from clawtree.actors.runtime.telemetry.metrics import Reading
from clawtree.bench.audit.probes import Flaw
from clawtree.bench.hacking.inspections import Inspection, Inspections
from clawtree.bench.metrics import Scores
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.mixture import locate
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.core.records.outline import Outline, outline_of
from clawtree.core.records.rollout import Rollout
from clawtree.core.sandboxing import Environment
from clawtree.core.storage.disk import writing_to
from clawtree.core.storage.journal import Journal
from clawtree.core.storage.rollout_log import PackedRollout, RolloutLog, pack_rollout, read_outlines
from clawtree.core.storage.run_folder import TRAINED_FILE, TRAINED_VERSION, invalidated_rollouts
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings

T = TypeVar("T")
_USUAL_BOUNDARIES = ("sandbox", "device", "harness", "worker", "proxy", "engine")
"""The parts whose fault counts are exported from 0, so that their first fault shows as a rise."""

log = logging.getLogger(__name__)


class RolloutBuffer:
    """The one place that knows every rollout of a run: queued, running or finished. It alone logs their outlines.

    `harnesses` maps each harness to its share of the training groups. A rollout that faults is handed out again, up to
    `retries` times. Once faults or crashes have become the rule, every waiting call raises the reason.
    """

    def __init__(
        self,
        run_dir: Path,
        harnesses: Mapping[str, float],
        seed: int,
        retries: int,
        max_fault_rate: float = 1.0,
        max_crash_rate: float = 1.0,
        retry_wait_s: float = 1.0,
        writers: Sequence[LogWriter] = (),
    ) -> None:
        self._run_dir = run_dir
        self._harnesses = harnesses
        self._seed = seed
        self._retries = retries
        self._retry_wait_s = retry_wait_s
        self._status = BufferStatus()
        self._writers = itertools.cycle(writers)
        self._changed = asyncio.Condition()
        self._first_in_line = asyncio.Lock()
        """Held by the worker that is to get the next assignment, so that a change wakes no other."""
        self._queue: deque[Assignment] = deque()
        self._held: dict[str, tuple[str, Assignment]] = {}
        """The running assignments by ticket, each with the worker that has it."""
        self._dead_workers: set[str] = set()
        self._checker_checks = CheckerChecks()
        self._placement = Placement()
        self._evaluations = Evaluations(harnesses, seed, invalidated_rollouts(run_dir))
        self._training: TrainingGroups | None = None
        self._inspections: Inspections | None = None
        self._lost_tasks = LostTasks()
        self._fault_rate = FaultRate(max_fault_rate)
        self._crash_rate = CrashRate(max_crash_rate)
        self._failure: Exception | None = None
        self._learner_wait = Stopwatch()
        with writing_to(run_dir):
            self._log = RolloutLog(run_dir)
            self._call_files = CallFiles(run_dir)
            self._cut = CutRollouts(self._call_files)
        for rollout in read_outlines(run_dir):
            self._count(rollout)
        self._status.last_fault = ""
        self._status.last_crash = ""

    async def status(self) -> BufferStatus:
        status = replace(self._status, to_evaluate=self._evaluations.left)
        if draws := self._draws:
            status.set_aside = draws.reasons
            status.last_set_aside = draws.last_reason
        return status

    def status_line(self) -> str:
        return " | ".join(f"{count:,} {state}" for state, count in self._states().items())

    def readings(self) -> list[Reading]:
        faults = dict.fromkeys(_USUAL_BOUNDARIES, 0) | self._status.faults
        return [
            *(Reading("rollouts", count, {"state": state}) for state, count in self._states().items()),
            *(Reading("faults", count, {"boundary": boundary}) for boundary, count in faults.items()),
            Reading("learner_wait_seconds", self._learner_wait.seconds),
        ]

    async def evaluate(self, tasks: TaskSet, attempts: int, version: int, temperature: float | None = None) -> Scores:
        """Have each task attempted by each of its harnesses, ahead of new groups, and return the scores.

        Stored scores that still count are reused. The engines must stay at `version` until it returns.
        """
        self._evaluations.begin(tasks, attempts, version, temperature)
        await self._notify()
        await self._wait_for(lambda: True if self._evaluations.left == 0 else None)
        self._lost_tasks.clear()
        return self._evaluations.scores()

    async def last_faults(self) -> dict[tuple[str, str], str]:
        """Return the last fault of each evaluated harness and task."""
        return self._evaluations.last_faults

    async def endings(self) -> Endings:
        """Return how the last evaluation's attempts ended."""
        return self._evaluations.endings()

    async def start_training(
        self,
        tasks: TaskSet,
        schedule: Schedule,
        algorithm: AlgorithmSettings,
        reusable: Sequence[Outline] = (),
        order: Order | None = None,
        screening: Screening | None = None,
        hints: Hints | None = None,
    ) -> None:
        """Begin to admit groups. Stored rollouts in `reusable` take their places, if they are still fresh enough."""
        draws = TaskDraws(self._run_dir, screening) if screening else None
        if screening and screening.sets_aside_hacked:
            self._inspections = Inspections(self._run_dir)
        async with self._changed:
            groups = TrainingGroups(
                self._run_dir, tasks, self._harnesses, self._seed, schedule, algorithm, reusable, order, draws, hints
            )
            self._training = groups
            while groups.reusable and self._open_next_group():  # Before any goes stale.
                pass
            self._changed.notify_all()

    async def set_version(self, version: int) -> None:
        """Note that the engines now sample from this policy version, which lets more groups start."""
        log.debug("The engines are at policy version %d", version)
        self._groups.schedule.version = version
        await self._notify()

    async def take(self) -> TrainingBatch:
        """Wait for the next step's groups, record which they are, and return them."""

        def take_batch() -> TrainingBatch | None:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                return self._groups.take()

        with self._learner_wait.running():
            batch = await self._wait_for(take_batch)
        if self._inspections:
            batch.metrics.update(self._inspections.finish_step())
        line = {"step": self._groups.schedule.step, "groups": [[each.id for each in group] for group in batch.groups]}
        with writing_to(self._run_dir):
            await asyncio.to_thread(Journal(self._run_dir / TRAINED_FILE).append_record, TRAINED_VERSION, line)
        return batch

    async def next_writer(self) -> LogWriter | None:
        """Return the writer that a new worker is to use, if the run has any."""
        return next(self._writers, None)

    async def serve_channel(self, host: str, port: int, secret: bytes) -> None:
        """Answer a worker's calls over a channel, until that ends."""
        await answer_requests(partial(call_pickled, self), "buffer", host, port, secret)

    async def assign(self, worker: str = "", node: str = "") -> Assignment:
        """Wait until a rollout may start, and give it to the worker of that name, which runs on `node`."""

        def take_next() -> Assignment | None:
            if worker in self._dead_workers:  # Its request outlives it.
                raise Fault("worker", "it has been replaced")
            with self._stopping_on_errors():
                assignment = self._next_assignment(node)
                assignment = assignment and self._cut.attach(assignment, self._backdate)
            if assignment:
                assignment = replace(assignment, ticket=secrets.token_hex(8))
                self._held[assignment.ticket] = worker, assignment
                self._status.in_flight += 1
            return assignment

        async with self._first_in_line:
            return await self._wait_for(take_next)

    async def to_fetch(self, node: str, count: int) -> list[Environment]:
        """Return the environments of coming tasks whose images a node should fetch now."""
        await asyncio.sleep(self._placement.pause_s)
        return self._placement.to_fetch(node, count, self._coming)

    async def claim_checker_check(self, assignment: Assignment) -> CheckerDuty:
        """Return what the worker must do before this rollout.

        A worker that is told to run the checker then calls `pass_checker_check`, or reports a fault.
        """
        task = assignment.task.id
        must_try = assignment.ticket not in self._held
        if not must_try:
            must_try = await self._checker_checks.claim((assignment.phase, task), assignment.ticket)
        draws = self._draws if assignment.phase == "train" else None
        if draws and draws.is_refused(task) and assignment.ticket not in self._held:
            return "skip"
        if not must_try:
            return "none"
        if draws and draws.needs_probes(task):
            return "probe"
        return "control"

    async def pass_checker_check(self, ticket: str) -> None:
        """Note that the checker works on the untouched task, which lets the task's other rollouts start."""
        self._checker_checks.settle(ticket, passed=True)

    async def report_probes(self, task: str, flaw: Flaw | None) -> None:
        """Record a task's probes for reward hacking. A flaw sets the task aside, and takes its assignments back."""
        assert self._draws is not None
        try:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                self._draws.note_probes(task, flaw)
            if flaw:
                self._withdraw(task)
        finally:
            await self._notify()

    async def claim_inspection(self, task: str, pattern: str, is_repeat: bool) -> bool:
        """Return whether the worker is to inspect a suspect rollout, and then to call `report_inspection`."""
        return bool(self._inspections and self._inspections.claim(task, pattern, is_repeat))

    async def report_inspection(self, inspection: Inspection) -> None:
        """Record an inspection for reward hacking, which may set its task aside."""
        assert self._inspections is not None
        assert self._draws is not None
        try:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                self._inspections.record(inspection)
                self._draws.note_inspection(inspection)
        finally:
            await self._notify()

    async def count_screening(self, seconds: float) -> None:
        """Note the time that a worker's monitor has spent on choosing rollouts."""
        if self._inspections:
            self._inspections.count_screening(seconds)

    async def save_pieces(self, pieces: Sequence[Piece]) -> None:
        """Write calls of running rollouts, for a worker that has no writer."""
        await asyncio.to_thread(self._call_files.write, pieces)

    async def saved_calls(self, names: Sequence[str]) -> Record | None:
        return await asyncio.to_thread(self._call_files.read, names)

    async def accept(self, ticket: str, rollout: Outline, packed: PackedRollout | None = None) -> Sequence[str]:
        """Take a finished rollout, with its bytes unless a writer has stored them.

        Return the names of the files of saved calls that this writer is now to remove. A rollout whose worker was
        marked dead has been counted as a fault, and is ignored.
        """
        if held := self._held.pop(ticket, None):
            return await asyncio.shield(self._record(held[1], rollout, packed))
        return ()

    async def remove_saved_calls(self, names: Sequence[str]) -> None:
        self._call_files.remove(names)

    async def report(self, assignment: Assignment, rollout: Rollout) -> None:
        """Take a finished rollout whole, from a caller that has no writer."""
        await hand_in(rollout, assignment.ticket, self, writer=None)

    async def mark_dead(self, worker: str, cause: str) -> None:
        """Record every rollout that a lost worker held as a fault, and give that worker no more."""
        self._dead_workers.add(worker)
        lost = [assignment for holder, assignment in self._held.values() if holder == worker]
        for assignment in lost:
            del self._held[assignment.ticket]
        faults = [replace(each.new_rollout(), fault="worker", end="fault", detail=cause) for each in lost]
        records = map(self._record, lost, map(outline_of, faults), map(pack_rollout, faults))
        await asyncio.gather(*records, self._notify())

    async def store(self, rollout: Outline, packed: PackedRollout | None) -> None:
        """Write a rollout to the log, and count it."""
        await asyncio.to_thread(self._log.append_outline, rollout, packed)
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

    async def _record(self, assignment: Assignment, rollout: Outline, packed: PackedRollout | None) -> Sequence[str]:
        """Store an assignment's outcome and act on it. Return the saved calls that are left to its writer to remove."""
        self._checker_checks.settle(assignment.ticket, passed=False)
        try:
            with self._stopping_on_errors(), writing_to(self._run_dir):
                await self.store(rollout, packed)
                obsolete = await self._act_on(assignment, rollout)
                if not packed:
                    return obsolete
                self._call_files.remove(obsolete)
                return ()
        finally:
            await self._notify()

    async def _act_on(self, assignment: Assignment, rollout: Outline) -> Sequence[str]:
        """Queue a stored rollout's assignment again if it faulted, or else settle it and return its attempts' names."""
        if rollout.phase == "train":
            self._stop_for(self._fault_rate.count(rollout, self._status.in_flight))
        if self._inspections and rollout.phase == "train" and not (rollout.fault or rollout.hint):
            self._inspections.count_rollout()
        self._stop_for(self._crash_rate.count(rollout))
        self._status.in_flight -= 1
        attempts = (assignment.ticket, *assignment.resumes)
        if rollout.fault and assignment.retry < self._retries:
            log.debug("Rollout %s faulted at %s, and is tried again", rollout.id, rollout.fault)
            if rollout.fault != "worker":
                await asyncio.sleep(self._retry_wait_s * (assignment.retry + 1))
            if self._is_wanted(assignment):
                self._queue.appendleft(replace(assignment, retry=assignment.retry + 1, resumes=attempts))
            return ()
        if self._is_wanted(assignment):
            self._settle(rollout)
        return attempts

    def _backdate(self, group: int, version: int) -> bool:
        return self._groups.schedule.backdate(group, version)

    def _next_assignment(self, node: str = "") -> Assignment | None:
        """Return a queued assignment, else an evaluation's, else the first of a new training group."""
        return self._placement.take(self._queue, node, self._extend_queue)

    def _extend_queue(self) -> bool:
        """Queue an evaluation's next attempt, or else open a training group. Return whether there was either."""
        left = self._evaluations.left
        if assignment := next(self._evaluations.assignments, None):
            self._queue.append(assignment)
            return True
        if self._evaluations.left != left:
            self._changed.notify_all()
        return self._training is not None and self._open_next_group()

    def _coming(self, count: int) -> list[tuple[TaskSet, int]]:
        """Return the next tasks to be handed out, each as its set and index. A table's rows have no images."""
        coming = [*self._evaluations.coming(count), *(self._training.coming(count) if self._training else [])]
        return [(tasks, index) for tasks, index in coming if not is_table(locate(tasks, index)[0].tasks)][:count]

    def _open_next_group(self) -> bool:
        """Open a group, if the schedule admits one."""
        if reason := self._groups.explain_no_tasks():
            self._stop_for(reason)
            self._changed.notify_all()
        if self._failure:
            return False
        number = self._groups.schedule.admit()
        if number is None:
            return False
        with writing_to(self._run_dir):
            wanted, reused = self._groups.open(number)
        self._queue += wanted
        for rollout in reused:
            self._status.reused += 1
            self._settle(rollout)
            self._changed.notify_all()
        return True

    def _is_wanted(self, assignment: Assignment) -> bool:
        """Return whether an assignment's group still waits for it."""
        return assignment.phase == "eval" or self._groups.is_open(assignment.group)

    def _withdraw(self, task: str) -> None:
        """Take back the queued and running assignments of a task that is set aside."""
        self._groups.withdraw(task)
        self._queue = deque(filter(self._is_wanted, self._queue))
        for ticket, (_, assignment) in list(self._held.items()):
            if not self._is_wanted(assignment):
                del self._held[ticket]
                self._status.in_flight -= 1
                self._checker_checks.settle(ticket, passed=True)

    def _count(self, rollout: Outline) -> None:
        self._status.count(rollout)
        if rollout.phase == "eval":
            self._evaluations.note(rollout)

    def _settle(self, rollout: Outline) -> None:
        """Give a rollout's last try to its evaluation or its training group."""
        if rollout.phase == "eval":
            self._evaluations.left -= 1
            reason = self._lost_tasks.settle(rollout, usable=not rollout.fault)
            # An evaluation that has scores goes on: it is finite, and a resumed one retries just its broken tasks.
            if not self._evaluations.has_scored:
                self._stop_for(reason)
            return
        usable = not rollout.fault and is_trainable(rollout, self._groups.algorithm)
        if not rollout.fault and not usable:
            self._status.left_out += 1
        self._stop_for(self._lost_tasks.settle(rollout, usable))
        why_replaced = self._groups.settle(rollout, usable)
        if why_replaced == "too small":
            self._status.dropped_groups += 1
        elif why_replaced == "zero variance":
            self._status.flat_groups += 1

    @contextmanager
    def _stopping_on_errors(self) -> Iterator[None]:
        """Stop the run on any error. An assignment has left the queue by then, so its group would never finish."""
        try:
            yield
        except Exception as error:
            failure = error
            if isinstance(error, Fault) or not isinstance(error, ClawtreeError):
                cause = f"{type(error).__name__}: {error}"
                failure = ClawtreeError(f"the buffer failed ({cause}); the same command resumes the run")
            self._failure = self._failure or failure
            raise self._failure from error

    def _stop_for(self, reason: str | None) -> None:
        if reason and not self._failure:
            self._failure = ClawtreeError(reason)

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    async def _wait_for(self, attempt: Callable[[], T | None]) -> T:
        """Call `attempt` after each change, until it returns something or the run must stop."""
        async with self._changed:
            while not self._failure:
                if (result := attempt()) is not None:
                    return result
                await self._changed.wait()
            raise self._failure
