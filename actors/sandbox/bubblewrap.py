"""Sandboxes on bubblewrap, whose root is the host's system programs."""

import asyncio
import shutil
import time
from contextlib import closing

from clawtree.actors.sandbox.layout import UID, bubblewrap_arguments, etc_files
from clawtree.actors.sandbox.limits import CgroupLimiter, Limiter, WatchdogLimiter, writable_cgroups
from clawtree.actors.sandbox.process import SandboxProcess
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.workspaces import Box, Workspaces
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment, Exit


class Bubblewrap(Workspaces):
    def __init__(self, settings: SandboxSettings, *, use_cgroups: bool = True) -> None:
        super().__init__(etc_files(UID, UID))
        self._settings = settings
        self._program = shutil.which("bwrap") or "bwrap"
        self._cgroups = writable_cgroups() if use_cgroups else None

    async def _provide(self, environment: Environment) -> Environment:
        if environment != Environment():
            raise Fault("sandbox", "the task needs an image or a network, which only Docker gives")
        return environment

    async def _execute(self, box: Box, command: Command) -> Exit:
        with closing(self._new_limiter()) as limiter:
            process = SandboxProcess(command, box.workdir, limiter, self._settings)
            box.stop = process.stop
            mounts = await asyncio.to_thread(self._prepare_root, box, command)
            box.started_at = time.monotonic()
            return await process.run(self._program, bubblewrap_arguments(*mounts))

    def _new_limiter(self) -> Limiter:
        return CgroupLimiter(self._cgroups, self._settings) if self._cgroups else WatchdogLimiter(self._settings)
