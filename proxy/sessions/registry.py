"""The sessions that one proxy replica holds, by key."""

import logging
import secrets
import time
from dataclasses import replace

from clawtree.core.records.rollout import Rollout
from clawtree.core.records.script import Script
from clawtree.core.seeds import derive_seed
from clawtree.proxy.backends.replay import ReplayBackend
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.dialects.openai.response_store import ROLLOUT_BYTES, SHARED_KEY_BYTES, ResponseStore
from clawtree.proxy.sessions.hooked_session import HookedSession
from clawtree.proxy.sessions.saved_session import CallSaver, SavedSession, served_rollout
from clawtree.proxy.sessions.session import Backend, Capture, Limits, Session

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
        self, seed: int, limits: Limits, owner: str = "", script: Script | None = None, hooked: bool = False
    ) -> str:
        """Open a rollout's session, and return its new API key."""
        backend = ReplayBackend(script) if script else self.backend
        kind = HookedSession if hooked else Session
        return self._add(kind(backend, seed, limits, self._reply_timeout_s), owner)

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

    def close(self, key: str) -> Capture:
        capture = self.rollout(key).close()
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
