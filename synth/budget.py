"""The token budget of a synthesis, which all of its requests share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class BudgetSpent(Exception):
    """The next request could pass the token budget."""


class TokenBudget:
    """The tokens that may be spent. A request in flight reserves the most that it can cost, so none overshoots."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self.spent = spent
        self._limit = limit
        self._reserved = 0
        self._released = asyncio.Event()

    def concurrency(self, most: int, tokens_each: int) -> int:
        """Return how many drafts the remaining budget can finish, up to `most`.

        With more under way, it would all be spent on first requests.
        """
        if self._limit is None:
            return most
        affordable = (self._limit - self.spent) // tokens_each
        return min(most, max(affordable, 1))

    @asynccontextmanager
    async def reserving(self, tokens: int) -> AsyncIterator[None]:
        """Reserve tokens for one request, waiting for others to end if need be. Raises `BudgetSpent`."""
        while self._limit is not None and self.spent + self._reserved + tokens > self._limit:
            if not self._reserved:
                raise BudgetSpent
            self._released.clear()
            await self._released.wait()
        self._reserved += tokens
        try:
            yield
        finally:
            self._reserved -= tokens
            self._released.set()
