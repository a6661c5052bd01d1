"""How long a device may take, in multiples of `devices.timeout_s`."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from clawtree.core.errors import ClawtreeError, Fault

TRANSFER_TIMEOUTS = 5
TASK_TIMEOUTS = 10
"""For a reset, a verifier or a reference solution."""
BOOT_TIMEOUTS = 10
START_TIMEOUTS = 15
PATIENCE_TIMEOUTS = 3
"""For a lease, while every device is broken."""
STALL_TIMEOUTS = 60
"""For a lease, while no other is being used."""
T = TypeVar("T")


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Whatever goes wrong in a back end comes out as one of Clawtree's errors."""
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await work
    except ClawtreeError:
        raise
    except Exception as error:
        cause = f"took over {seconds:g} s" if deadline.expired() else f"failed: {type(error).__name__}: {error}"
        raise Fault("device", f"{what} {cause}"[:1000]) from None
