"""Sandboxes on bubblewrap, whose root is the host's system programs."""

import asyncio
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap.layout import UID, bubblewrap_arguments, command_variables, etc_files
from clawtree.actors.sandbox.bubblewrap.process import SandboxProcess
from clawtree.actors.sandbox.limits.alarms import CgroupAlarms, WatchdogAlarms
from clawtree.actors.sandbox.limits.limiter import CgroupLimiter, Limiter, writable_cgroups
from clawtree.actors.sandbox.limits.watchdog import WatchdogLimiter
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.workspaces import Box, Workspaces
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment, Exit

LAST_EXIT_S = 5
LEAST_PARALLEL_STARTS = 4


class Bubblewrap(Workspaces):
    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = (), *, use_cgroups: bool = True) -> None:
        super().__init__(etc_files(UID, UID), settings.disk_mb, hidden)
        self._settings = settings
        self._program = shutil.which("bwrap") or "bwrap"
        self._cgroups = writable_cgroups() if use_cgroups else None
        self._alarms = CgroupAlarms() if self._cgroups else WatchdogAlarms()
        self._starts = asyncio.Semaphore(max(LEAST_PARALLEL_STARTS, len(os.sched_getaffinity(0))))
        """A burst queues here, where no time limit runs."""
        self._running: dict[str, SandboxProcess] = {}

    async def running_s(self, box: str) -> float:
        return self._running[box].running_s() if box in self._running else 0.0

    async def _provide(self, environment: Environment) -> Environment:
        if environment.network or ((environment.image or environment.build) and not environment.optional_image):
            raise Fault("sandbox", "the task needs an image or a network, which only Docker gives")
        return replace(environment, build={})

    async def _execute(self, box: Box, command: Command) -> Exit:
        command = replace(command, env=command_variables(box.environment.variables, command.env))
        process = self._running[box.folder.name] = SandboxProcess(command, box.workdir, self._alarms, self._settings)
        box.stop = process.stop
        async with AsyncExitStack() as stack:
            stack.callback(self._running.pop, box.folder.name)
            starting = stack.enter_context(ExitStack())
            await self._starts.acquire()
            starting.callback(self._starts.release)
            if process.cancelled:
                return process.cancelled
            stack.push_async_callback(_close, limiter := self._new_limiter())
            arguments = await asyncio.to_thread(self._arguments, box, command)
            run = partial(process.run, self._program, arguments, limiter, starting.close)
            return await self._disk.run(box.footprint(process.processes, process.stop), run)

    def _arguments(self, box: Box, command: Command) -> list[str]:
        writable, readonly = self._prepare_root(box, command)
        covers = self._hidden.covers(readonly, command.mounts.values(), system=True)
        return bubblewrap_arguments(writable, readonly | covers)

    def _new_limiter(self) -> Limiter:
        return CgroupLimiter(self._cgroups, self._settings) if self._cgroups else WatchdogLimiter(self._settings)


async def _close(limiter: Limiter) -> None:
    """When bubblewrap is killed, the processes inside end a moment after it."""
    deadline = time.monotonic() + LAST_EXIT_S
    while not limiter.close() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
