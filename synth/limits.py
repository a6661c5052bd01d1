"""How fast, and how much, a synthesis may ask of its model. All requests share one of each."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class BudgetSpent(Exception):
    """The next request could pass the token budget."""


class Pace:
    def __init__(self, per_minute: float | None) -> None:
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


class Budget:
    """A request in flight holds the most that it can cost, so that many at once cannot overshoot."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self.spent = spent
        self._limit = limit
        self._held = 0
        self._released = asyncio.Event()

    def lanes(self, most: int, tokens_each: int) -> int:
        """No more than what is left can see to their end. Otherwise it would all go on first requests."""
        return most if self._limit is None else min(most, max((self._limit - self.spent) // tokens_each, 1))

    @asynccontextmanager
    async def holding(self, tokens: int) -> AsyncIterator[None]:
        while self._limit is not None and self.spent + self._held + tokens > self._limit:
            if not self._held:
                raise BudgetSpent
            self._released.clear()
            await self._released.wait()
        self._held += tokens
        try:
            yield
        finally:
            self._held -= tokens
            self._released.set()
