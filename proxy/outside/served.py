"""The rollouts and conversations of `clawtree serve`, which are stored and never trained on by that run."""

import math
import secrets
import time
from collections.abc import Callable
from typing import Protocol

from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.packing import pack
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.outside.receipt import Receipt
from clawtree.proxy.outside.routes import Ending, OpenRequest, OpenRollout, OutsideRoutes, fault_of
from clawtree.proxy.server.transport import Exchange
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.saved_session import CallSaver, CallStore, served_rollout
from clawtree.proxy.sessions.session import Capture, Limits

DEFAULT_MAX_TURNS = 1000
UNREWARDED_S = 6 * 3600
"""A rollout that is silent for this long is stored without a score."""


class Store(CallStore, Protocol):
    """The place where `clawtree serve` writes."""

    async def finish(self, writer: str, rollout: Rollout) -> Receipt:
        """Write a whole rollout in place of its saved calls, unless it is stored already."""

    async def recover(self, writer: str) -> None:
        """Store the rollouts whose calls any other writer has left behind."""

    async def find_receipt(self, rollout_id: str) -> Receipt | None: ...


class ServedRoutes(OutsideRoutes[OpenRollout]):
    """The `OutsideRoutes` of `clawtree serve`, and the route by which its driver has idle conversations stored."""

    def __init__(self, store: Store, sessions: Sessions) -> None:
        super().__init__(sessions)
        self._disk = store
        self._saver = CallSaver(store)
        self._unwritten: list[Rollout] = []
        """The conversations that are closed, and not yet in the log."""
        sessions.save_calls_with(self._saver)

    async def handle(self, exchange: Exchange, body: Json) -> bool:
        if exchange.path != "/admin/store_idle":
            return await super().handle(exchange, body)
        try:
            await self._store_idle(body["idle_s"])
        except Fault as fault:
            raise ApiError("server", str(fault)) from None
        await exchange.send(pack(None), b"application/msgpack")
        return True

    async def _begin(self, request: OpenRequest, has_left: Callable[[], bool]) -> OpenRollout:
        if not request.task:
            raise ApiError("invalid", "`task` must be a string that names the task")
        rollout = served_rollout(request.task, request.harness)
        limits = Limits(request.max_turns or DEFAULT_MAX_TURNS, request.max_tokens)
        key = self._sessions.open_saved(secrets.randbits(63), limits, rollout)
        return OpenRollout(rollout=rollout, key=key, about={"task": request.task})

    def _check(self, opened: OpenRollout, ending: Ending) -> None:
        """Accept any ending, since a served rollout needs no score."""

    async def _store(self, opened: OpenRollout, ending: Ending, capture: Capture) -> Receipt | None:
        if ending.lost and not capture.calls:
            return None
        rollout = opened.rollout
        if fault := capture.failure or fault_of(ending, capture):
            rollout.end = "fault"
            rollout.fault, rollout.detail = fault
        else:
            rollout.score = ending.reward
            rollout.end = capture.refused or ("exited" if ending.error else "finished")
            rollout.detail = ending.error or ending.lost
        return await self._disk.finish(self._saver.writer, rollout)

    async def _find_receipt(self, rollout_id: str) -> Receipt | None:
        return await self._disk.find_receipt(rollout_id)

    async def _store_idle(self, idle_s: float) -> None:
        """Store the conversations and unrewarded rollouts that are idle. With 0, store all: the server is stopping."""
        await self._disk.recover(self._saver.writer)
        cutoff = time.monotonic() - UNREWARDED_S if idle_s else math.inf
        for opened in list(self._open.values()):
            if opened.outcome or self._sessions.rollout(opened.key).last_used < cutoff:
                await self._end(opened, Ending(lost="no reward came"))
        self._unwritten += [rollout for rollout in self._sessions.close_conversations(idle_s) if rollout.calls]
        for rollout in list(self._unwritten):
            await self._disk.finish(self._saver.writer, rollout)
            self._unwritten = [other for other in self._unwritten if other is not rollout]
        if idle_s:
            self._saver.raise_last_failure()
