"""Sandboxes on bubblewrap, whose root is the host's system programs."""

import asyncio
import logging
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
from clawtree.actors.sandbox.host_sandboxes import HostSandbox, HostSandboxes
from clawtree.actors.sandbox.limits.alarms import CgroupAlarms, WatchdogAlarms
from clawtree.actors.sandbox.limits.limiter import CgroupLimiter, Limiter, writable_cgroups
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.limits.watchdog import WatchdogLimiter
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment, Exit

LAST_EXIT_S = 5
LEAST_PARALLEL_STARTS = 4

log = logging.getLogger(__name__)


class Bubblewrap(HostSandboxes):
    """Sandboxes that run each command in new namespaces, on the node's own /usr, with no network.

    Each command's memory and processes are limited by a cgroup where one can be made, and otherwise by the watchdog.
    """

    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = (), *, use_cgroups: bool = True) -> None:
        syscall_filter()  # A node without libseccomp is refused here, and not at its first command.
        super().__init__(etc_files(UID, UID), settings.disk_mb, hidden)
        self._settings = settings
        self._program = shutil.which("bwrap") or "bwrap"
        self._cgroups = writable_cgroups() if use_cgroups else None
        self._alarms = CgroupAlarms() if self._cgroups else WatchdogAlarms()
        self._starts = asyncio.Semaphore(max(LEAST_PARALLEL_STARTS, len(os.sched_getaffinity(0))))
        """The queue for a burst of commands, in which no time limit runs."""
        self._running: dict[str, SandboxProcess] = {}
        log.debug("Memory and processes are limited by %s", self._cgroups or "the watchdog")

    async def running_s(self, sandbox_id: str) -> float:
        process = self._running.get(sandbox_id)
        return process.running_s() if process else 0.0

    async def _prepare_environment(self, environment: Environment) -> Environment:
        needs_image = (environment.image or environment.build) and not environment.optional_image
        if environment.network or needs_image:
            raise Fault("sandbox", "the task needs an image or a network, which bubblewrap cannot give")
        return replace(environment, build={})

    async def _execute(self, sandbox: HostSandbox, command: Command) -> Exit:
        command = replace(command, env=command_variables(sandbox.environment.variables, command.env))
        process = SandboxProcess(command, sandbox.workdir, self._alarms, self._settings)
        self._running[sandbox.folder.name] = process
        sandbox.stop = process.stop
        async with AsyncExitStack() as stack:
            stack.callback(self._running.pop, sandbox.folder.name)
            starting = stack.enter_context(ExitStack())
            await self._starts.acquire()
            starting.callback(self._starts.release)
            if process.cancelled:
                return process.cancelled
            limiter = self._new_limiter()
            stack.push_async_callback(_close_limiter, limiter)
            arguments = await asyncio.to_thread(self._arguments, sandbox, command)
            run = partial(process.run, self._program, arguments, limiter, on_start=starting.close)
            return await self._disk.run(sandbox.footprint(process.processes, process.stop), run)

    def _arguments(self, sandbox: HostSandbox, command: Command) -> list[str]:
        writable, readonly = self._prepare_root(sandbox, command)
        covers = self._hidden.covers(readonly, command.mounts.values(), self._blanks, system=True)
        return bubblewrap_arguments(writable, readonly | covers)

    def _new_limiter(self) -> Limiter:
        if self._cgroups:
            return CgroupLimiter(self._cgroups, self._settings)
        return WatchdogLimiter(self._settings)


async def _close_limiter(limiter: Limiter) -> None:
    """Close a limiter once it is empty. When bubblewrap is killed, the processes inside end a moment after it."""
    deadline = time.monotonic() + LAST_EXIT_S
    while not limiter.close() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
