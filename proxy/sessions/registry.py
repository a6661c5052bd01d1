"""The sessions that one proxy replica holds, by key."""

import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from clawtree.core.records.hint import Hint
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.script import Script
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.packing import unpack
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.dialects.openai.response_store import ROLLOUT_BYTES, SHARED_KEY_BYTES, ResponseStore
from clawtree.proxy.sessions.hooked_session import HookedSession
from clawtree.proxy.sessions.saved_calls import Progress, unpack_call
from clawtree.proxy.sessions.saved_session import CallSaver, SavedSession, served_rollout
from clawtree.proxy.sessions.session import Backend, Capture, Limits, Session

if TYPE_CHECKING:
    from clawtree.proxy.backends.token import TokenBackend

log = logging.getLogger(__name__)


class Sessions:
    """The sessions of one replica.

    A rollout's key opens its own session alone. The shared key of `clawtree serve` opens one for each conversation,
    which is known by its first user message.
    """

    def __init__(self, backend: Backend, reply_timeout_s: float, shared_key: str | None = None) -> None:
        self.backend = backend
        self._reply_timeout_s = reply_timeout_s
        self._shared_key = shared_key
        self._rollouts: dict[str, Session] = {}
        self._owners: dict[str, str] = {}
        self._records: dict[str, bytearray] = {}
        """The pieces so far of the records that are being uploaded, by key."""
        self._conversations: dict[int, SavedSession] = {}
        self._saver: CallSaver | None = None
        self._responses: dict[str, ResponseStore] = {}
        if shared_key is not None:
            self._responses[shared_key] = ResponseStore(SHARED_KEY_BYTES)

    def status_line(self) -> str:
        sessions = [*self._rollouts.values(), *self._conversations.values()]
        if not sessions:
            return "idle"
        busy = sum(session.busy for session in sessions)
        turn = max(session.turn for session in sessions)
        return f"{len(sessions)} rollouts | {busy} wait for the model | furthest at turn {turn}"

    def open(
        self,
        seed: int,
        limits: Limits,
        owner: str = "",
        script: Script | None = None,
        hooked: bool = False,
        hint: Hint | None = None,
        saves: bool = False,
    ) -> str:
        """Open a rollout's session, and return its new API key. With `saves`, its worker will poll for its calls."""
        backend = ReplayBackend(script) if script else self.backend
        if hint:
            from clawtree.proxy.backends.hinted import HintedBackend

            backend = HintedBackend(cast("TokenBackend", backend), hint)
        kind = HookedSession if hooked else Session
        session = kind(backend, seed, limits, self._reply_timeout_s)
        if saves:
            session.save_calls()
        return self._add(session, owner)

    def add_to_record(self, key: str, piece: bytes, is_last: bool) -> None:
        """Take a piece of the packed record that a session is to replay."""
        session = self.rollout(key)
        self._records.setdefault(key, bytearray()).extend(piece)
        if is_last:
            session.replay([unpack_call(data) for data in unpack(bytes(self._records.pop(key)))])

    def progress(self, starts: Mapping[str, int]) -> dict[str, Progress]:
        """Return the calls of each of these sessions from an index on. One that has been closed is left out."""
        return {key: self._rollouts[key].progress(start) for key, start in starts.items() if key in self._rollouts}

    def save_calls_with(self, saver: CallSaver) -> None:
        """Say where the calls of conversations, and of the rollouts of `open_saved`, are written."""
        self._saver = saver

    def open_saved(self, seed: int, limits: Limits, rollout: Rollout) -> str:
        """Open the session of a served rollout, and return its new API key."""
        return self._add(self._saved_session(seed, limits, rollout), owner="")

    def authorise(self, key: str) -> None:
        if key not in self._rollouts and not same_key(key, self._shared_key):
            raise ApiError("authentication", "invalid API key")

    def responses(self, key: str) -> ResponseStore:
        """Return the stored responses of this key, for OpenAI's Responses API."""
        self.authorise(key)
        return self._responses[key]

    def rollout(self, key: str) -> Session:
        if key not in self._rollouts:
            raise ApiError("not_found", "this replica does not hold the rollout")
        return self._rollouts[key]

    def hooked(self, key: str) -> HookedSession:
        if not isinstance(session := self.rollout(key), HookedSession):
            raise ApiError("invalid", "this rollout's task is not dynamic")
        return session

    def find(self, key: str, request: ChatRequest) -> Session:
        """Return the session that a request belongs to."""
        self.authorise(key)
        if key in self._rollouts:
            return self._rollouts[key]
        opening = derive_seed(next((message.content for message in request.messages if message.role == "user"), ""))
        if opening not in self._conversations:
            self._conversations[opening] = self._saved_session(secrets.randbits(63), None, served_rollout())
        return self._conversations[opening]

    def close(self, key: str, saved: int | None = None) -> Capture:
        """End a session. Given how many of its calls are `saved`, the capture also has the others, packed."""
        session = self.rollout(key)
        progress = None if saved is None else session.progress(saved)
        capture = replace(session.close(), progress=progress)
        self._records.pop(key, None)
        del self._rollouts[key], self._owners[key], self._responses[key]
        return capture

    def release(self, owner: str) -> None:
        """Close every session that this rollout worker has left open."""
        for key in [key for key, holder in self._owners.items() if holder == owner]:
            self.close(key)

    def close_conversations(self, idle_s: float) -> list[Rollout]:
        """Close the served conversations that were unused for `idle_s`. With 0, close all, even in mid-call."""
        cutoff = time.monotonic() - idle_s
        idle = [
            key
            for key, session in self._conversations.items()
            if not idle_s or (session.last_used < cutoff and not session.busy)
        ]
        closed = []
        for key in idle:
            session = self._conversations.pop(key)
            capture = session.close()
            closed.append(replace(session.rollout, calls=capture.calls, images=capture.images))
        return closed

    def _add(self, session: Session, owner: str) -> str:
        key = f"sk-{secrets.token_hex(24)}"
        log.debug("Opened session %x for %s", session.tree.id, owner or "an outside agent")
        self._rollouts[key] = session
        self._owners[key] = owner
        self._responses[key] = ResponseStore(ROLLOUT_BYTES)
        return key

    def _saved_session(self, seed: int, limits: Limits | None, rollout: Rollout) -> SavedSession:
        assert self._saver is not None
        return SavedSession(self.backend, seed, limits, self._reply_timeout_s, rollout, self._saver)


def same_key(given: str, expected: str | None) -> bool:
    return expected is not None and secrets.compare_digest(given.encode(), expected.encode())
