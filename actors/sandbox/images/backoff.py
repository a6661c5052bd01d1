"""Failed fetches and builds, and the growing pause before each is tried again.

A rollout waits out the pause instead of faulting in it, so that a short outage does not use up a task's retries.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from clawtree.core.errors import Fault

T = TypeVar("T")
FIRST_PAUSE_S = 2.0
GROWTH = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cause:
    """A kind of failure, and how it is retried."""

    longest_pause_s: float
    patience_s: float = 0
    """The time for which one rollout goes on trying before it faults."""
    passes: bool = True
    """Whether waiting may help. Otherwise rollouts fault at once during the pause."""


THROTTLED = Cause(longest_pause_s=300, patience_s=900)
"""The registry is there, but over its rate limit or in trouble."""
UNREACHABLE = Cause(longest_pause_s=120, patience_s=10)
STEP_FAILED = Cause(longest_pause_s=60)
"""A build step or an install failed, which is often a package server's doing."""
REFUSED = Cause(longest_pause_s=60, passes=False)
"""A name, a login, an image or a Dockerfile is wrong."""


class FetchFailed(Exception):
    """An image or a set of packages could not be had."""

    def __init__(self, detail: str, cause: Cause) -> None:
        super().__init__(detail)
        self.cause = cause


@dataclass(frozen=True)
class _Pause:
    """The last failure of one fetch, and the time until which it is not tried again."""

    detail: str
    cause: Cause
    length_s: float
    until: float


class Backoff:
    """The pauses of one process, by the key of what failed."""

    def __init__(self) -> None:
        self._pauses: dict[str, _Pause] = {}

    def has_failed(self, key: str) -> bool:
        return key in self._pauses

    async def run(self, key: str, attempt: Callable[[], Awaitable[T]], is_awaited: Callable[[], bool]) -> T:
        """Return what `attempt` does, or raise `Fault`. It is tried again only while a rollout waits for it."""
        started = time.monotonic()
        while True:
            pause = self._pauses.get(key)
            if pause and time.monotonic() < pause.until:
                if not pause.cause.passes:
                    raise Fault("sandbox", pause.detail)
                await asyncio.sleep(pause.until - time.monotonic())
            try:
                result = await attempt()
            except FetchFailed as failure:
                pause = self._note(key, failure)
                if pause.until > started + pause.cause.patience_s or not is_awaited():
                    raise Fault("sandbox", pause.detail) from None
                log.warning("Trying again in %.0f s: %s", pause.length_s, pause.detail)
            else:
                self._pauses.pop(key, None)
                return result

    def _note(self, key: str, failure: FetchFailed) -> _Pause:
        length_s = FIRST_PAUSE_S
        if earlier := self._pauses.get(key):
            length_s = min(earlier.length_s * GROWTH, failure.cause.longest_pause_s)
        self._pauses[key] = _Pause(str(failure), failure.cause, length_s, time.monotonic() + length_s)
        return self._pauses[key]
