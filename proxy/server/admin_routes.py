"""The routes under the admin key: for rollout workers, and for the rewards of agents that Clawtree does not launch."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any

from clawtree.core.records.hint import hint_from
from clawtree.core.records.script import Script
from clawtree.core.storage.packing import pack
from clawtree.core.turn_hooks import TurnEnd, TurnResponse
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.outside.routes import OutsideRoutes
from clawtree.proxy.server.transport import Exchange
from clawtree.proxy.sessions.registry import Sessions, same_key
from clawtree.proxy.sessions.session import Limits


class AdminRoutes:
    """The handlers of the admin routes.

    Rollout workers call some, and get msgpack back. The public ones open and reward the rollouts of a user's own agent.
    These are handled by `outside`, which only `clawtree serve` and `harness=external` give.
    """

    def __init__(self, sessions: Sessions, admin_key: str, outside: OutsideRoutes[Any] | None = None) -> None:
        self._sessions = sessions
        self._admin_key = admin_key
        self._outside = outside
        self._worker_routes: dict[str, Callable[..., Any]] = {
            "/admin/open": self._open_for_worker,
            "/admin/release": sessions.release,
            "/admin/waited": lambda key: sessions.rollout(key).waited_s,
            "/admin/turn": lambda key: sessions.rollout(key).turn,
            "/admin/close": sessions.close,
            "/admin/progress": sessions.progress,
            "/admin/workspace": lambda key, call, digest: sessions.rollout(key).note_workspace(call, digest),
            "/admin/record": lambda key, piece, is_last: sessions.add_to_record(key, base64.b64decode(piece), is_last),
        }
        self._waiting_routes: dict[str, Callable[..., Awaitable[Any]]] = {
            "/admin/turn_hook": self._answer_turn_end,
            "/admin/resume": lambda key: sessions.hooked(key).resume(),
            "/admin/digest": self._exchange_digest,
        }

    async def handle(self, exchange: Exchange) -> None:
        if not same_key(exchange.key, self._admin_key):
            raise ApiError("authentication", "this route needs the admin key")
        path = exchange.path
        body = await exchange.body()
        if path in self._worker_routes:
            await exchange.send(pack(self._worker_routes[path](**body)), b"application/msgpack")
        elif path in self._waiting_routes:
            await exchange.send(pack(await self._waiting_routes[path](**body)), b"application/msgpack")
        elif not (self._outside and await self._outside.handle(exchange, body)):
            raise ApiError("not_found", f"there is no route POST {path[:200]}")

    def _open_for_worker(
        self,
        seed: int,
        limits: Json,
        owner: str,
        script: Json | None = None,
        hooked: bool = False,
        hint: Json | None = None,
        saves: bool = False,
    ) -> str:
        played = Script(**script) if script else None
        given = hint_from(hint) if hint else None
        return self._sessions.open(seed, Limits(**limits), owner, played, hooked, given, saves)

    async def _exchange_digest(self, key: str, digest: str | None) -> bool | None:
        replaying = self._sessions.rollout(key).replaying
        return await replaying.exchange_digest(digest) if replaying else False

    async def _answer_turn_end(self, key: str, response: Json | None) -> TurnEnd | None:
        answer = None
        if response:
            script = Script(**response["script"]) if response["script"] else None
            answer = TurnResponse(response["say"], script, response["anchor"])
        return await self._sessions.hooked(key).answer_turn_end(answer)
