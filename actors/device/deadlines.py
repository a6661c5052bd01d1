"""How long a device may take, in multiples of `devices.timeout_s`."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from clawtree.core.errors import ClawtreeError, Fault

TRANSFER_TIMEOUTS = 5
"""The limit for copying a file or installing an app."""
TASK_TIMEOUTS = 10
"""The limit for a reset, a verifier or a reference solution."""
BOOT_TIMEOUTS = 10
"""The limit for an emulator's boot."""
START_TIMEOUTS = 15
"""The limit for a device's whole start."""
ALL_BROKEN_TIMEOUTS = 3
"""The longest wait for a lease while every device is broken."""
STALL_TIMEOUTS = 60
"""The longest wait for a lease while no other lease is being used."""
T = TypeVar("T")


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Await `work` under a deadline. A time-out, or any error that is not Clawtree's own, becomes a `Fault`."""
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await work
    except ClawtreeError:
        raise
    except Exception as error:
        cause = f"took over {seconds:g} s" if deadline.expired() else f"failed: {type(error).__name__}: {error}"
        raise Fault("device", f"{what} {cause}"[:1000]) from None
