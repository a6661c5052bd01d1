"""Waiting until a health check passes."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from clawtree.core.sandboxing import HealthCheck

POLL_S = 0.25
"""The longest pause between two tries of a health check. A check's own intervals only say when to give up."""


async def becomes_healthy(check: HealthCheck, succeeds: Callable[[], Awaitable[bool]]) -> bool:
    """Try a check until it passes, or has failed for as long as Docker would wait and `retries` times."""
    deadline = time.monotonic() + check.start_period_s + check.retries * check.interval_s
    failures = 0
    while not await succeeds():
        failures += 1
        if failures >= check.retries and time.monotonic() >= deadline:
            return False
        await asyncio.sleep(min(POLL_S, check.interval_s))
    return True
