"""A session of `clawtree serve`, whose calls reach the disk one by one, each before its reply is sent."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Call, Rollout
from clawtree.proxy.chat import ChatReply, ChatRequest, Pending
from clawtree.proxy.sessions.labels import Caller, label_of, main_agent
from clawtree.proxy.sessions.requests import RequestKeeper
from clawtree.proxy.sessions.session import Backend, Limits, Session


class CallStore(Protocol):
    """The place for the calls of rollouts that have not ended."""

    async def save_calls(self, writer: str, rollout: Rollout, calls: Mapping[int, Call]) -> None:
        """Write these calls, by index, with the rollout's new images. Return once they are on disk."""


class CallSaver:
    """One replica's way to the `CallStore`. A disk that fails does not fail the calls, which stay in memory."""

    def __init__(self, store: CallStore) -> None:
        self.writer = secrets.token_hex(8)
        """The replica's name, which tells its calls from those that a lost one has left."""
        self._store = store
        self._failure: Fault | None = None

    async def save(self, rollout: Rollout, calls: Mapping[int, Call]) -> bool:
        """Write calls, and return whether they are on disk."""
        try:
            await self._store.save_calls(self.writer, rollout, calls)
        except Fault as fault:
            self._failure = fault
            return False
        return True

    def raise_last_failure(self) -> None:
        """Raise what kept a call from the disk since this was last asked."""
        failure = self._failure
        self._failure = None
        if failure:
            raise failure


class SavedSession(Session):
    """A `Session` that keeps its requests, and saves each call with the label that it has so far."""

    def __init__(
        self,
        backend: Backend,
        seed: int,
        limits: Limits | None,
        reply_timeout_s: float,
        rollout: Rollout,
        saver: CallSaver,
    ) -> None:
        super().__init__(backend, seed, limits, reply_timeout_s)
        self.rollout = rollout
        self._requests = RequestKeeper(self.tree.images)
        self._saver = saver
        self._saving = asyncio.Lock()
        self._callers: dict[int, Caller] = {}
        self._main: Caller | None = None
        self._unsaved: set[int] = set()
        self._known_calls = 0
        self._saved_images: set[str] = set()

    async def _reply(self, pending: Pending, request: ChatRequest, caller: Caller) -> ChatReply:
        reply = await super()._reply(pending, request, caller)
        own = [each.call for each in (reply, *reply.others)]
        self._callers |= dict.fromkeys(own, caller)
        # A call's tokens may build on any earlier one's, so those are saved with it.
        self._unsaved.update(own, range(self._known_calls, len(self.tree.calls)))
        self._known_calls = len(self.tree.calls)
        if self._main is None and caller.tools and not caller.stated:
            self._main = main_agent(self.tree, self._callers)
            self._unsaved.update(self._callers)  # Their labels may have changed.
        async with self._saving:
            await self._save()
        return reply

    async def _save(self) -> None:
        indices = self._unsaved
        self._unsaved = set()
        if not indices:
            return
        images = {name: data for name, data in self.tree.images.items() if name not in self._saved_images}
        calls = {index: self._labelled(index) for index in sorted(indices)}
        if await self._saver.save(replace(self.rollout, images=images), calls):
            self._saved_images.update(images)
        else:
            self._unsaved |= indices

    def _labelled(self, index: int) -> Call:
        caller = self._callers.get(index)
        label = label_of(index, self.tree, caller, self._main) if caller else "abandoned"
        return replace(self.tree.calls[index], label=label)


def served_rollout(task: str = "", harness: str = "") -> Rollout:
    """Return the empty record of a served rollout, or without a task of a conversation."""
    return Rollout(id=secrets.token_hex(8), task=task, harness=harness, phase="serve")
