"""A rate limit that all requests to one server share."""

import asyncio
import time


class Pace:
    def __init__(self, per_minute: float | None = None) -> None:
        self._gap_s = 60 / per_minute if per_minute else 0.0
        self._next = 0.0
        self._queue = asyncio.Lock()

    async def turn(self) -> None:
        async with self._queue:
            while (wait_s := self._next - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            self._next = time.monotonic() + self._gap_s

    def pause(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)
