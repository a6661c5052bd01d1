"""A rate limit that all requests to one server share."""

import asyncio
import time


class RateLimiter:
    """Spaces requests evenly, and holds all of them back while the server asks for a pause.

    Both move one clock, so requests resume evenly spaced after a pause. A leaky bucket such as `aiolimiter` cannot be
    paused.
    """

    def __init__(self, per_minute: float | None = None) -> None:
        self._gap_s = 60 / per_minute if per_minute else 0.0
        self._next = 0.0
        self._queue = asyncio.Lock()

    async def acquire(self) -> None:
        """Wait until the next request may be sent."""
        async with self._queue:
            while (wait_s := self._next - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            self._next = time.monotonic() + self._gap_s

    def pause(self, seconds: float) -> None:
        """Let no request through for this long, as a `Retry-After` header asks."""
        self._next = max(self._next, time.monotonic() + seconds)
