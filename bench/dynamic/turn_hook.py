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
"""Sends the proxy the response to the last turn's end, and waits for the next. `None` means that none came yet."""


class TurnHook:
    """Acts between an agent's turns: it answers as the simulated user, fires events and takes anchor states.

    The proxy pauses the agent at the end of each turn, until the hook has responded:

        TurnEnd(1)                   the agent calls tools; no event is due    TurnResponse()
        TurnEnd(2, "Which file?")    the user answers                          TurnResponse("orders.txt")
        TurnEnd(3, "Done.")          an event is left, and fires               TurnResponse("One more order came in.")
        TurnEnd(4, "Done.")          nothing is left, so the attempt ends      TurnResponse()
    """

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

    async def run_alongside(self, attempt: Awaitable[T], exchange: Exchange) -> T:
        """Run the attempt, and respond to its turns until it ends. A `Fault` on either side ends both."""
        running = asyncio.ensure_future(attempt)
        responding = asyncio.create_task(self._respond_forever(exchange))
        try:
            await asyncio.wait([running, responding], return_when=asyncio.FIRST_COMPLETED)
            async with self._acting:  # No event is left half fired.
                if responding.done():
                    await responding
            return await running
        finally:
            running.cancel()
            responding.cancel()
            await asyncio.gather(running, responding, return_exceptions=True)

    async def _respond_forever(self, exchange: Exchange) -> None:
        response = None
        while True:
            end = await exchange(response)
            async with self._acting:
                response = await self._respond(end) if end else None

    async def _respond(self, end: TurnEnd) -> TurnResponse:
        stopped = end.final_reply is not None
        answer = await self._user.answer(end.final_reply) if end.final_reply else ""
        # An agent whose question is answered goes on, so no event is forced on it.
        finished = stopped and not answer
        events = await self._timeline.due(end.turn, stopped=finished)
        for event in events:
            await self._timeline.fire(event, end.turn)
        announced = announcement(events, stopped=finished)
        if announced:
            self._user.remember(announced)
        script = None
        if self._replay and events:
            script = self._replay.follow(end.turn, events)
        say = "\n\n".join(filter(None, [answer, announced]))
        anchor = ""
        if self._take_anchor and (say or not stopped):
            anchor = await self._take_anchor()
        return TurnResponse(say=say, script=script, anchor=anchor)
