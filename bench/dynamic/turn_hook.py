"""What happens between two turns of an agent on a dynamic task, or in a rollout that takes anchors."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from clawtree.bench.dynamic.replay import Replay
from clawtree.bench.dynamic.simulated_user import UserSimulator
from clawtree.bench.dynamic.timeline import Timeline, announcement
from clawtree.core.turn_hooks import TurnEnd, TurnResponse

T = TypeVar("T")
Exchange = Callable[[TurnResponse | None], Awaitable[TurnEnd | None]]
"""Answers the last boundary, and waits a while for the next."""


class TurnHook:
    def __init__(
        self,
        timeline: Timeline,
        user: UserSimulator,
        replay: Replay | None = None,
        take_anchor: Callable[[], Awaitable[str]] | None = None,
    ) -> None:
        self._take_anchor = take_anchor
        self._timeline = timeline
        self._user = user
        self._replay = replay
        self._acting = asyncio.Lock()

    async def accompany(self, attempt: Awaitable[T], exchange: Exchange) -> T:
        """Direct the attempt until it ends. A `Fault` on either side ends both."""
        running, directing = asyncio.ensure_future(attempt), asyncio.create_task(self._direct(exchange))
        try:
            await asyncio.wait([running, directing], return_when=asyncio.FIRST_COMPLETED)
            async with self._acting:  # No event is left half fired.
                if directing.done():
                    await directing
            return await running
        finally:
            running.cancel()
            directing.cancel()
            await asyncio.gather(running, directing, return_exceptions=True)

    async def _direct(self, exchange: Exchange) -> None:
        direction = None
        while True:
            boundary = await exchange(direction)
            async with self._acting:
                direction = await self._act(boundary) if boundary else None

    async def _act(self, boundary: TurnEnd) -> TurnResponse:
        """An agent whose question is answered has not stopped for good, so no event is forced on it."""
        turn, stopped = boundary.turn, boundary.last_words is not None
        answer = await self._user.answer(boundary.last_words) if boundary.last_words else ""
        events = await self._timeline.due(turn, stopped=stopped and not answer)
        for event in events:
            await self._timeline.fire(event, turn)
        if news := announcement(events, stopped=stopped and not answer):
            self._user.remember(news)
        script = self._replay.follow(turn, events) if self._replay and events else None
        said = "\n\n".join(filter(None, [answer, news]))
        return TurnResponse(
            said, script, await self._take_anchor() if self._take_anchor and (said or not stopped) else ""
        )
