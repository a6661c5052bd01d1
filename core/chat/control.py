"""Telling a failure that an attempt caused from an outage, by a harmless control.

An agent that could turn a bad score into a fault would learn to. An outage that became a 0 would punish good work.
So an attempt is blamed only when it fails, the control works, it fails again, and the control works again.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from clawtree.core.chat.errors import RateLimited
from clawtree.core.errors import AttemptFailed, Fault

T = TypeVar("T")
IDLE_SHARE = 0.1
"""A service counts as free of load when it answers the control within this share of the time limit."""

log = logging.getLogger(__name__)


class TimedOut(Fault):
    """A service gave no answer in time."""

    def __init__(self, boundary: str, detail: str, limit_s: float = 0) -> None:
        super().__init__(boundary, detail)
        self.limit_s = limit_s


async def with_control(attempt: Callable[[], Awaitable[T]], control: Callable[[], Awaitable[object]]) -> T:
    """Return what `attempt` gives. Raise `AttemptFailed` if it is to blame for failing, and `Fault` if not."""
    try:
        return await attempt()
    except RateLimited:
        raise
    except Fault as failure:
        return await retry_after_control(failure, attempt, control)


async def retry_after_control(
    failure: Fault, attempt: Callable[[], Awaitable[T]], control: Callable[[], Awaitable[object]]
) -> T:
    """Go on as `with_control` does, for an attempt that has failed once."""
    await _require_working(control, failure)
    try:
        return await attempt()
    except RateLimited:
        raise
    except Fault as again:
        await _require_working(control, again)
        log.debug("The attempt is blamed for a failure of the %s, whose control works", again.boundary)
        raise AttemptFailed(again.boundary, f"{again.detail}; a harmless control works") from None


async def _require_working(control: Callable[[], Awaitable[object]], failure: Fault) -> None:
    """Raise `Fault` if the control fails, or is so slow that load could explain a time-out."""
    started = time.monotonic()
    try:
        await control()
    except Fault:
        raise Fault(failure.boundary, f"{failure.detail}; a harmless control fails too") from None
    took_s = time.monotonic() - started
    if isinstance(failure, TimedOut) and took_s > IDLE_SHARE * failure.limit_s:
        raise Fault(failure.boundary, f"{failure.detail}; a harmless control takes {took_s:.0f} s, so it is overloaded")
