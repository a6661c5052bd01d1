"""The routes of `harness=external`. They run in the proxy replica, so a rollout and its session are lost together.

| The rollout ended by                    | Outcome                                                          |
|-----------------------------------------|------------------------------------------------------------------|
| a reward                                | That score                                                       |
| no reward                               | The verifier's score                                             |
| an exception of the agent               | 0. After a refused call it reached a limit, and is scored as one |
| a limit, with its client still there    | The verifier's score, or else 0                                  |
| a failure of an engine or of the client | A fault, whatever the reward. The next client gets it again      |
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import orjson

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.harness.settings import EXTERNAL
from clawtree.actors.rollout.external.buffer import ExternalBuffer, GroupName
from clawtree.bench.scoring.replies import ReplyScorer, prompt_messages
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Task
from clawtree.bench.tasks.time_limit import time_limit_s
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.dialects.openai.chat import encode_message
from clawtree.proxy.outside.receipt import Receipt
from clawtree.proxy.outside.routes import Ending, OpenRequest, OpenRollout, OutsideRoutes, fault_of
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import DEFAULT_TURNS, Capture, Limits, Session

WAIT_S = 5.0
"""How long one request to the buffer waits. Between two, a client that has left is noticed."""
MIN_SLEEP_S = 0.5


@dataclass(frozen=True)
class ExternalPlan:
    """What the routes need of the run's plan."""

    limits: Limits
    timeout_s: float | None
    scoring: Scoring
    clients_name_tasks: bool
    most_waiting: int
    """The most clients that wait for a rollout. Each takes a connection, and rewards must still get through."""


@dataclass(kw_only=True)
class _AssignedRollout(OpenRollout):
    assignment: Assignment
    timer: asyncio.Task[None] | None = None


class ExternalRoutes(OutsideRoutes[_AssignedRollout]):
    """The `OutsideRoutes` whose rollouts are the buffer's assignments."""

    def __init__(self, plan: ExternalPlan, buffer: ExternalBuffer, sessions: Sessions) -> None:
        super().__init__(sessions)
        self._plan = plan
        self._buffer = buffer
        self._scorer = ReplyScorer(plan.scoring)
        self._worker = secrets.token_hex(8)
        self._waiting = 0

    async def _begin(self, request: OpenRequest, has_left: Callable[[], bool]) -> _AssignedRollout | None:
        assignment = await self._wait_for_assignment(self._name_of(request), has_left)
        if assignment is None:
            return None
        run = self._plan.limits
        limits = replace(
            run,
            turns=min(filter(None, [run.turns or DEFAULT_TURNS, request.max_turns])),
            tokens=min(filter(None, [run.tokens, request.max_tokens]), default=None),
            temperature=assignment.temperature,
        )
        opened = _AssignedRollout(
            rollout=assignment.new_rollout(),
            key=self._sessions.open(assignment.seed, limits),
            about=self._describe(assignment),
            assignment=assignment,
        )
        opened.timer = asyncio.create_task(self._end_in_time(opened, self._sessions.rollout(opened.key), request.hold))
        return opened

    def _check(self, opened: _AssignedRollout, ending: Ending) -> None:
        is_scorable = ending.reward is not None or self._scorer.scores(opened.assignment.task)
        if not (is_scorable or ending.error or ending.fault):
            raise ApiError("invalid", "the rollout needs a `reward`, since the run has no verifier= to score it")

    async def _store(self, opened: _AssignedRollout, ending: Ending, capture: Capture) -> Receipt | None:
        if opened.timer:
            opened.timer.cancel()
        ticket = opened.assignment.ticket
        if ending.lost and not capture.calls and not capture.fault:
            with self._starting_afresh_on_faults():
                await self._buffer.give_back(ticket)
            return None
        rollout = opened.rollout
        if not rollout.end:  # Only the write is repeated.
            try:
                await self._score(rollout, opened.assignment.task, ending, capture)
            except Fault as fault:
                rollout.end = "fault"
                rollout.fault = fault.boundary
                rollout.detail = fault.detail
            except AttemptFailed as failure:
                rollout.end = failure.boundary
                rollout.score = 0.0
                rollout.detail = failure.detail
        with self._starting_afresh_on_faults():
            return await self._buffer.finish(ticket, rollout)

    async def _find_receipt(self, rollout_id: str) -> Receipt | None:
        return await self._buffer.find_receipt(rollout_id)

    @contextmanager
    def _starting_afresh_on_faults(self) -> Iterator[None]:
        """Take a new name if a call to the buffer is lost. The buffer then frees all that it had handed out."""
        worker = self._worker
        try:
            yield
        except Fault:
            if self._worker == worker:
                self._worker = secrets.token_hex(8)
            raise

    def _name_of(self, request: OpenRequest) -> GroupName | None:
        if self._plan.clients_name_tasks:
            if not request.task:
                raise ApiError("invalid", "the run has no tasks=, so name the `task`; rollouts of one form groups")
            return GroupName(request.task, request.harness or EXTERNAL)
        if request.task or request.harness not in ("", EXTERNAL):
            raise ApiError("invalid", "the run hands out its own tasks; leave `task` and `harness` out")
        return None

    async def _wait_for_assignment(self, name: GroupName | None, has_left: Callable[[], bool]) -> Assignment | None:
        if self._waiting >= self._plan.most_waiting:
            raise ApiError("busy", f"{self._waiting} clients are waiting for a rollout already; ask again")
        self._waiting += 1
        try:
            while not has_left():
                with self._starting_afresh_on_faults():
                    answer = await self._buffer.hand_out(self._worker, name, WAIT_S)
                if answer == "ended":
                    raise ApiError("gone", "the run has ended")
                if isinstance(answer, Assignment):
                    return answer
            return None
        finally:
            self._waiting -= 1

    def _describe(self, assignment: Assignment) -> Json:
        task = assignment.task
        about: Json = {"task": task.id, "heldout": assignment.phase == "eval"}
        if self._plan.clients_name_tasks:
            return about
        messages = [encode_message(message) for message in prompt_messages(task)]
        # A table's columns may hold dates and other values that JSON lacks.
        metadata = orjson.loads(orjson.dumps(task.metadata, default=str, option=orjson.OPT_NON_STR_KEYS))
        return about | {"prompt": task.prompt, "messages": messages, "metadata": metadata}

    async def _end_in_time(self, opened: _AssignedRollout, session: Session, is_held: bool) -> None:
        """End a rollout at its time limit. Without a held connection, a slow agent cannot be told from a dead one."""
        limit_s = time_limit_s(opened.assignment.task, self._plan.timeout_s)
        while (left_s := limit_s - _elapsed_s(opened, session)) > 0:
            await asyncio.sleep(max(left_s, MIN_SLEEP_S))
        is_slow = is_held and bool(session.tree.calls)
        lost = "" if is_slow else f"no reward came within {limit_s:g} s; harness.timeout_s sets that"
        await self._end_unasked(opened, Ending(lost=lost, timed_out=is_slow))

    async def _score(self, rollout: Rollout, task: Task, ending: Ending, capture: Capture) -> None:
        """Give a rollout its score and its end, or raise `Fault` or `AttemptFailed`."""
        if fault := fault_of(ending, capture):
            raise Fault(*fault)
        if capture.failure:
            raise AttemptFailed(*capture.failure)
        if ending.lost:
            raise Fault("connection", ending.lost)
        limit = "time" if ending.timed_out else capture.refused
        rollout.detail = ending.error
        if ending.reward is not None:
            rollout.score = ending.reward
        elif ending.error and not limit:
            raise AttemptFailed("harness", ending.error)
        elif self._scorer.scores(task):
            verdict = await self._scorer.score(task, main_transcript(rollout.calls))
            if verdict.problem:
                raise AttemptFailed("checker", verdict.problem)
            rollout.score = verdict.score
            rollout.checks = verdict.checks
            rollout.notes = verdict.notes
        else:
            rollout.score = 0.0
        if limit:
            rollout.end = limit
        elif capture.calls[-1].finish == "length":
            rollout.end = "length"
        else:
            rollout.end = "exited" if ending.error else "finished"


def _elapsed_s(opened: OpenRollout, session: Session) -> float:
    """Return the agent's own time, without its waits for the model."""
    return time.monotonic() - opened.opened_at - session.waited_s
