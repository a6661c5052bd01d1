"""The routes under the admin key: for rollout workers, and for the rewards of agents that Clawtree does not launch."""

import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.script import Script
from clawtree.core.storage.packing import pack
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, optional, required, token_limit
from clawtree.proxy.server.transport import Exchange
from clawtree.proxy.sessions.registry import Sessions, same_key
from clawtree.proxy.sessions.session import Limits

DEFAULT_MAX_TURNS = 1000
UNREWARDED_S = 6 * 3600
"""An outside rollout that is silent for this long is stored without a score."""
_REWARD = re.compile(r"/admin/rollouts/(\w+)/reward")


class Store(Protocol):
    """The place where `clawtree serve` writes its rollouts."""

    async def store(self, rollout: Rollout) -> None:
        """Write the rollout, and return once it is on disk."""


class AdminRoutes:
    """The handlers of the admin routes.

    Rollout workers call some, and get msgpack back. The public ones open and reward the rollouts of a user's own agent.
    These need a `store`, which only `clawtree serve` gives.
    """

    def __init__(self, sessions: Sessions, admin_key: str, store: Store | None = None) -> None:
        self._sessions = sessions
        self._admin_key = admin_key
        self._store = store
        self._external: dict[str, tuple[str, Rollout]] = {}
        self._unwritten: dict[str, Rollout] = {}
        self._worker_routes: dict[str, Callable[..., Any]] = {
            "/admin/open": self._open_for_worker,
            "/admin/release": sessions.release,
            "/admin/waited": lambda key: sessions.rollout(key).waited_s,
            "/admin/turn": lambda key: sessions.rollout(key).turn,
            "/admin/close": sessions.close,
        }
        self._turn_hook_routes: dict[str, Callable[..., Awaitable[Any]]] = {
            "/admin/turn_hook": self._answer_turn_end,
            "/admin/resume": lambda key: sessions.hooked(key).resume(),
        }

    async def handle(self, exchange: Exchange) -> None:
        if not same_key(exchange.key, self._admin_key):
            raise ApiError("authentication", "this route needs the admin key")
        path = exchange.path
        body = await exchange.body()
        if path in self._worker_routes:
            await exchange.send(pack(self._worker_routes[path](**body)), b"application/msgpack")
        elif path in self._turn_hook_routes:
            await exchange.send(pack(await self._turn_hook_routes[path](**body)), b"application/msgpack")
        elif self._store is not None and path == "/admin/store_idle":
            await self._store_idle(body["idle_s"])
            await exchange.send(pack(None), b"application/msgpack")
        elif self._store is not None and path == "/admin/rollouts":
            await exchange.send_json(self._open(body))
        elif self._store is not None and (match := _REWARD.fullmatch(path)):
            await exchange.send_json(await self._reward(match[1], body))
        else:
            raise ApiError("not_found", f"there is no route POST {path[:200]}")

    def _open_for_worker(
        self, seed: int, limits: Json, owner: str, script: Json | None = None, hooked: bool = False
    ) -> str:
        return self._sessions.open(seed, Limits(**limits), owner, Script(**script) if script else None, hooked)

    async def _answer_turn_end(self, key: str, response: Json | None) -> TurnEnd | None:
        answer = None
        if response:
            script = Script(**response["script"]) if response["script"] else None
            answer = TurnResponse(response["say"], script, response["anchor"])
        return await self._sessions.hooked(key).answer_turn_end(answer)

    def _open(self, body: Json) -> Json:
        rollout = _served_rollout(required(body, "task", str), optional(body, "harness", ""))
        limits = Limits(token_limit(body, "max_turns") or DEFAULT_MAX_TURNS, token_limit(body, "max_tokens"))
        key = self._sessions.open(secrets.randbits(63), limits)
        self._external[rollout.id] = key, rollout
        return {"id": rollout.id, "key": key}

    async def _reward(self, rollout_id: str, body: Json) -> Json:
        """Close a rollout, and store it with its reward. If the write fails, the same request may be sent again."""
        reward = body.get("reward")
        if isinstance(reward, bool) or not isinstance(reward, int | float) or not math.isfinite(reward):
            raise ApiError("invalid", "`reward` must be a number")
        if rollout_id not in self._external and rollout_id not in self._unwritten:
            raise ApiError("not_found", "there is no open rollout with this id; each takes one reward")
        rollout = self._unwritten.pop(rollout_id, None) or self._close(rollout_id)
        if not rollout.fault:
            rollout.score = float(reward)
        await self._write(rollout)
        return {"id": rollout.id, "calls": len(rollout.calls), "score": rollout.score, "fault": rollout.fault}

    def _close(self, rollout_id: str) -> Rollout:
        key, rollout = self._external.pop(rollout_id)
        capture = self._sessions.close(key)
        rollout.calls = capture.calls
        rollout.images = capture.images
        rollout.end = capture.refused or "finished"
        no_calls = None if capture.calls else ("harness", "no token was sampled")
        if fault := capture.fault or capture.failure or no_calls:
            rollout.end = "fault"
            rollout.fault, rollout.detail = fault
        return rollout

    async def _store_idle(self, idle_s: float) -> None:
        """Store the conversations and unrewarded rollouts that are idle. With 0, store all: the server is stopping."""
        cutoff = time.monotonic() - UNREWARDED_S if idle_s else math.inf
        silent = [id for id, (key, _) in self._external.items() if self._sessions.rollout(key).last_used < cutoff]
        rollouts = [self._close(rollout_id) for rollout_id in silent]
        for capture in self._sessions.close_conversations(idle_s):
            rollout = _served_rollout("", "")
            rollout.calls = capture.calls
            rollout.images = capture.images
            rollouts.append(rollout)
        self._unwritten |= {rollout.id: rollout for rollout in rollouts if rollout.calls}
        while self._unwritten:
            await self._write(self._unwritten.pop(next(iter(self._unwritten))))

    async def _write(self, rollout: Rollout) -> None:
        assert self._store is not None
        try:
            await self._store.store(rollout)
        except Fault as fault:
            self._unwritten[rollout.id] = rollout
            raise ApiError("server", f"the rollout could not be stored: {fault}") from None


def _served_rollout(task: str, harness: str) -> Rollout:
    return Rollout(id=secrets.token_hex(8), task=task, harness=harness, phase="serve")
