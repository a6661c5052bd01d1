"""The base class of sandboxes on the node that can also be live containers, or have side services."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from clawtree.actors.sandbox.host_sandboxes import HostSandbox, HostSandboxes
from clawtree.actors.sandbox.live.comparison import compare_with_image, list_changes
from clawtree.actors.sandbox.live.group import Group
from clawtree.actors.sandbox.live.started import Spec, Started
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import MAIN, ChangedPaths, Command, Exit, Files


class LiveSandboxes(HostSandboxes):
    """Sandboxes whose live containers are a `Group`. A subclass starts those, and runs commands on a fresh root."""

    def __init__(self, etc: Files, settings: SandboxSettings, hidden: Iterable[Path]) -> None:
        super().__init__(etc, settings.disk_mb, hidden)
        self._settings = settings
        self._groups: dict[str, Group] = {}

    @abstractmethod
    async def _start(self, sandbox: HostSandbox, spec: Spec) -> Started:
        """Start one of a sandbox's live containers."""

    @abstractmethod
    async def _execute_fresh(self, sandbox: HostSandbox, command: Command, loopback: Started | None) -> Exit:
        """Run a command of a sandbox without a `whole_root`, as `HostSandboxes._execute` describes.

        It joins the network namespace of `loopback`. Without one, it gets a `Gateway` of its own if it has a network.
        """

    async def copy_out(
        self, sandbox_id: str, paths: Sequence[str], max_bytes: int, service: str = MAIN
    ) -> tuple[Files, list[str]]:
        async with self._find(sandbox_id).busy:
            return await self._group(sandbox_id).copy_out(paths, max_bytes, service)

    async def copy_in(self, sandbox_id: str, files: Files) -> None:
        async with self._find(sandbox_id).busy:
            await self._group(sandbox_id).copy_in(files)

    async def changed_paths(self, sandbox_id: str) -> ChangedPaths:
        async with self._find(sandbox_id).busy:
            group = self._group(sandbox_id)
            return ChangedPaths(group.workdir, await list_changes(group.main))

    async def compare(self, sandbox_id: str, paths: Sequence[str], max_bytes: int) -> tuple[Files, Files, list[str]]:
        async with self._find(sandbox_id).busy:
            return await compare_with_image(self._group(sandbox_id).main, paths, max_bytes)

    async def running_s(self, sandbox_id: str) -> float:
        group = self._groups.get(sandbox_id)
        return (group and group.running_s()) or await super().running_s(sandbox_id)

    async def _write_workspace(self, sandbox: HostSandbox, files: Files) -> None:
        environment = sandbox.environment
        if not environment.whole_root:
            await super()._write_workspace(sandbox, files)
        if environment.whole_root or environment.services:
            group = Group(partial(self._start, sandbox), environment, self._settings)
            self._groups[sandbox.folder.name] = group
            await group.open(sandbox.workdir, files)

    async def _execute(self, sandbox: HostSandbox, command: Command) -> Exit:
        group = self._groups.get(sandbox.folder.name)
        if group is None:
            return await self._execute_fresh(sandbox, command, None)
        if sandbox.environment.whole_root or command.service != MAIN:
            sandbox.stop = group.stop
            return await group.run(command)
        async with group.network_for(command):
            result = await self._execute_fresh(sandbox, command, group.loopback)
        return replace(result, limit=await group.broken_limit() or result.limit)

    async def _read_workspace(self, sandbox: HostSandbox, max_bytes: int) -> tuple[Files, list[str]]:
        if sandbox.environment.whole_root:
            return await self._group(sandbox.folder.name).collect(max_bytes)
        return await super()._read_workspace(sandbox, max_bytes)

    async def _remove(self, sandbox: HostSandbox) -> None:
        try:
            if group := self._groups.pop(sandbox.folder.name, None):
                await group.close()
        finally:
            await super()._remove(sandbox)

    def _group(self, sandbox_id: str) -> Group:
        if sandbox_id not in self._groups:
            raise Fault("sandbox", "it is no live container")
        return self._groups[sandbox_id]
