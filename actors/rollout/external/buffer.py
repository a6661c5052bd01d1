"""The buffer of `harness=external`. Its one worker is the proxy replica, which asks on behalf of waiting clients."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.rollout.external.receipts import ReceiptBuffer
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.proxy.outside.receipt import Receipt


@dataclass(frozen=True)
class GroupName:
    """The names under which a client opens a rollout. Rollouts with the same names form groups."""

    task: str
    harness: str


class ExternalBuffer(ReceiptBuffer):
    """A `RolloutBuffer` that hands the run's own tasks to clients, and has at most `most_open` of them out."""

    def __init__(self, *arguments: Any, most_open: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._most_open = most_open
        self._worker = ""
        self._has_ended = False
        self._warnings: list[str] = []

    async def hand_out(
        self, worker: str, name: GroupName | None, wait_s: float
    ) -> Assignment | Literal["ended"] | None:
        """Return an assignment once a rollout may start, or nothing if none may within `wait_s`.

        A new `worker` has replaced the one before, whose open rollouts are lost.
        """
        if worker != self._worker and worker not in self._dead_workers:
            replaced = self._worker
            self._worker = worker
            await self.mark_dead(replaced, "the proxy was replaced")

        def take_next() -> Assignment | Literal["ended"] | None:
            if self._has_ended:
                return "ended"
            if worker in self._dead_workers:
                raise Fault("proxy", "it has been replaced")
            if len(self._held) >= self._most_open:
                return None
            with self._stopping_on_errors():
                assignment = self._next_for(name)
            if assignment is None:
                return None
            assignment = replace(assignment, ticket=secrets.token_hex(8))
            self._held[assignment.ticket] = worker, assignment
            self._status.in_flight += 1
            return replace(assignment, task=replace(assignment.task, files={}))

        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                return await self._wait_for(take_next)
        return None

    async def give_back(self, ticket: str) -> None:
        """Take back an assignment on which nothing was done. It uses up no retry."""
        if held := self._held.pop(ticket, None):
            self._status.in_flight -= 1
            self._queue.appendleft(held[1])
            await self._notify()

    async def finish(self, ticket: str, rollout: Rollout) -> Receipt | None:
        """Take a finished rollout, and return once it is on disk. One that is no longer wanted has no receipt."""
        if held := self._held.get(ticket):
            await self.report(held[1], rollout)
        if self._failure and rollout.id not in self._receipts:
            raise self._failure
        return self._receipts.get(rollout.id)

    async def end(self) -> None:
        """Tell every client that waits, or comes later, that the run is over."""
        self._has_ended = True
        await self._notify()

    async def take_warnings(self) -> list[str]:
        warnings = self._warnings
        self._warnings = []
        return warnings

    async def _notify(self) -> None:
        """Look ahead to the evaluation's next attempt first, so that one with stored scores ends without a client."""
        try:
            with self._stopping_on_errors():
                if not self._queue and (attempt := next(self._evaluations.assignments, None)):
                    self._queue.append(attempt)
        finally:
            await super()._notify()

    def _next_for(self, name: GroupName | None) -> Assignment | None:
        """Take the assignment for a client off the queue."""
        return self._next_assignment()
