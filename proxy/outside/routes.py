"""The two public admin routes, which open and reward the rollouts of an agent that Clawtree does not launch.

A rollout ends once, and the first ending stands. A reward is answered only when its rollout is on disk, and the same
reward then always gets the same receipt, so a client can repeat a request whose answer it did not get.
"""

import asyncio
import logging
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Generic, TypeVar

import orjson

from clawtree.core.errors import ClawtreeError
from clawtree.core.records.rollout import Rollout
from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, optional, token_limit
from clawtree.proxy.outside.receipt import Receipt
from clawtree.proxy.server.transport import Exchange
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import Capture

KEEP_ALIVE_S = 10
MAX_NAME = 1000
MAX_DETAIL = 2000
_REWARD = re.compile(r"/admin/rollouts/(\w+)/reward")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenRequest:
    """The body of a request to open a rollout."""

    task: str
    harness: str
    max_turns: int | None
    max_tokens: int | None
    hold: bool
    """Whether the client keeps the connection for as long as it works on the rollout, so that its death shows."""


@dataclass(frozen=True)
class Ending:
    """How a rollout ended, as its client said or as the proxy saw it."""

    reward: float | None = None
    error: str = ""
    """The exception that the agent raised."""
    fault: str = ""
    """What failed in the client's own infrastructure."""
    lost: str = ""
    """Why the client is taken to be gone."""
    timed_out: bool = False


@dataclass(kw_only=True)
class OpenRollout:
    """A rollout from its opening until it is on disk."""

    rollout: Rollout
    key: str = field(repr=False)
    about: Json = field(default_factory=dict)
    """What the client is told besides the id and the key."""
    opened_at: float = field(default_factory=time.monotonic)
    outcome: tuple[Ending, Capture] | None = None
    storing: asyncio.Task[Receipt | None] | None = None
    stored: asyncio.Event = field(default_factory=asyncio.Event)


R = TypeVar("R", bound=OpenRollout)


class OutsideRoutes(ABC, Generic[R]):
    """The handler of both routes. A subclass says where rollouts come from, and where they go."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._open: dict[str, R] = {}

    async def handle(self, exchange: Exchange, body: Json) -> bool:
        """Answer a request that has the admin key. Return whether it was for one of these routes."""
        try:
            if exchange.path == "/admin/rollouts":
                await self._open_rollout(exchange, _read_request(body))
            elif match := _REWARD.fullmatch(exchange.path):
                await exchange.send_json(asdict(await self._reward(match[1], _read_ending(body))))
            else:
                return False
        except ClawtreeError as error:
            raise ApiError("server", f"the run cannot take this now; send it again: {error}") from None
        return True

    @abstractmethod
    async def _begin(self, request: OpenRequest, has_left: Callable[[], bool]) -> R | None:
        """Open a rollout's session. One that must wait for its turn returns nothing once the client `has_left`."""

    @abstractmethod
    async def _store(self, opened: R, ending: Ending, capture: Capture) -> Receipt | None:
        """Give the rollout its outcome, and return once it is on disk. One that is not worth keeping has no receipt."""

    @abstractmethod
    async def _find_receipt(self, rollout_id: str) -> Receipt | None:
        """Return the receipt of a stored rollout, also of an earlier launch."""

    @abstractmethod
    def _check(self, opened: R, ending: Ending) -> None:
        """Raise `ApiError` if a client may not end its rollout so."""

    async def _open_rollout(self, exchange: Exchange, request: OpenRequest) -> None:
        left = asyncio.create_task(exchange.disconnection())
        try:
            opened = await self._begin(request, left.done)
            if opened is None:
                return
            self._open[opened.rollout.id] = opened
            answer = {"id": opened.rollout.id, "key": opened.key, **opened.about}
            if left.done():
                await self._end_unasked(opened, Ending(lost="the client left before the rollout was opened"))
            elif request.hold:
                await self._hold(exchange, opened, answer, left)
            else:
                await exchange.send_json(answer)
        finally:
            left.cancel()

    async def _hold(self, exchange: Exchange, opened: R, answer: Json, left: asyncio.Task[None]) -> None:
        """Send the answer as one line, and then blank ones until the rollout is stored or the client has gone."""
        stored = asyncio.create_task(opened.stored.wait())
        try:
            await exchange.start_stream(b"application/json")
            line = orjson.dumps(answer)
            while not left.done() and not stored.done():
                await exchange.write(line + b"\n")
                line = b""
                await asyncio.wait([left, stored], timeout=KEEP_ALIVE_S, return_when=asyncio.FIRST_COMPLETED)
            await exchange.write(b"", last=True)
        finally:
            stored.cancel()
            await self._end_unasked(opened, Ending(lost="the client's connection closed before it gave a reward"))

    async def _reward(self, rollout_id: str, ending: Ending) -> Receipt:
        opened = self._open.get(rollout_id)
        is_first = opened is not None and opened.outcome is None
        if opened is None:
            receipt = await self._find_receipt(rollout_id)
        else:
            if is_first:
                self._check(opened, ending)
            receipt = await self._end(opened, ending)
        if receipt is None:
            raise ApiError("not_found", "there is no such rollout; one that was open at a restart is lost")
        if not is_first and not receipt.fault and ending.reward not in (None, receipt.score):
            raise ApiError("conflict", f"this rollout has ended ({receipt.end}), and keeps its score {receipt.score}")
        return receipt

    async def _end(self, opened: R, ending: Ending) -> Receipt | None:
        """End a rollout unless it has ended, and wait until it is stored. A write that failed is tried again."""
        if opened.outcome is None:
            opened.outcome = ending, self._sessions.close(opened.key)
            opened.rollout.wall_s = time.monotonic() - opened.opened_at
        if opened.storing is None:
            opened.storing = asyncio.create_task(self._store_once(opened, *opened.outcome))
        return await asyncio.shield(opened.storing)

    async def _end_unasked(self, opened: R, ending: Ending) -> None:
        """End a rollout for which no client waits. If it cannot be stored, it stays for a later try."""
        with suppress(ClawtreeError):
            await self._end(opened, ending)

    async def _store_once(self, opened: R, ending: Ending, capture: Capture) -> Receipt | None:
        opened.rollout.calls = capture.calls
        opened.rollout.images = capture.images
        try:
            receipt = await self._store(opened, ending, capture)
        except Exception:
            log.debug("Rollout %s could not be stored", opened.rollout.id, exc_info=True)
            opened.storing = None
            raise
        del self._open[opened.rollout.id]
        opened.stored.set()
        return receipt


def fault_of(ending: Ending, capture: Capture) -> tuple[str, str] | None:
    """Return the part that failed under a rollout, with the reason. No reward turns that into a score."""
    if capture.fault:
        return capture.fault
    if ending.fault:
        return "client", ending.fault
    if capture.calls:
        return None
    if capture.refused == "context":
        return "harness", "no token was sampled: the first prompt does not fit; raise `context`"
    return "harness", f"no token was sampled: {ending.error or 'the agent made no call with the key of its rollout'}"


def _read_request(body: Json) -> OpenRequest:
    names = {key: optional(body, key, "") for key in ("task", "harness")}
    for key, name in names.items():
        if len(name) > MAX_NAME:
            raise ApiError("invalid", f"`{key}` has more than {MAX_NAME:,} characters; give an id")
    return OpenRequest(
        task=names["task"],
        harness=names["harness"],
        max_turns=token_limit(body, "max_turns"),
        max_tokens=token_limit(body, "max_tokens"),
        hold=optional(body, "hold", False),
    )


def _read_ending(body: Json) -> Ending:
    error = optional(body, "error", "")[-MAX_DETAIL:]
    fault = optional(body, "fault", "")[-MAX_DETAIL:]
    reward = body.get("reward")
    if reward is None and ("reward" in body or error or fault):
        return Ending(error=error, fault=fault)
    if isinstance(reward, bool) or not isinstance(reward, int | float) or not math.isfinite(reward):
        raise ApiError("invalid", "`reward` must be a number")
    return Ending(float(reward), error, fault)
