"""How one actor holds its bubblewrap sandboxes to their limits: by cgroups where it can make them, or the watchdog."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from clawtree.actors.sandbox.limits.alarms import CgroupAlarms, WatchdogAlarms
from clawtree.actors.sandbox.limits.cores import Cores
from clawtree.actors.sandbox.limits.limiter import CgroupLimiter, Limiter, writable_cgroups
from clawtree.actors.sandbox.limits.watchdog import WatchdogLimiter
from clawtree.actors.sandbox.settings import SandboxSettings

LAST_EXIT_S = 5

log = logging.getLogger(__name__)


class Enforcement:
    """The limiters, alarms and cores of one actor's sandboxes."""

    def __init__(self, use_cgroups: bool = True) -> None:
        self._cgroups = writable_cgroups() if use_cgroups else None
        self.alarms = CgroupAlarms() if self._cgroups else WatchdogAlarms()
        self.cores = Cores()
        log.debug("Memory and processes are limited by %s", self._cgroups or "the watchdog")

    @asynccontextmanager
    async def limiter(self, settings: SandboxSettings) -> AsyncIterator[Limiter]:
        """Yield a new limiter, and close it once it is empty. A sandbox's processes end a moment after its first."""
        limiter = CgroupLimiter(self._cgroups, settings) if self._cgroups else WatchdogLimiter(settings)
        try:
            yield limiter
        finally:
            deadline = time.monotonic() + LAST_EXIT_S
            while not limiter.close() and time.monotonic() < deadline:
                await asyncio.sleep(0.005)
