"""Running a harness in a sandbox until it ends or has used its time."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clawtree.actors.harness.launch import HarnessKind, Launch
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.bench.task import MCP_FOLDER, Task
from clawtree.core.sandboxing import PROXY_PORT, Exit, Sandboxes
from clawtree.proxy.admin import Lease, ProxyAdmin


@dataclass(frozen=True)
class ModelLimits:
    """What a harness is told about the model."""

    context: int
    max_tokens: int
    reply_timeout_s: float


class HarnessRunner:
    """It lives on the node of its sandboxes, where it installs the harnesses."""

    def __init__(
        self,
        kinds: Mapping[str, HarnessKind],
        settings: HarnessSettings,
        limits: ModelLimits,
        sandboxes: Sandboxes,
        proxy: ProxyAdmin,
    ) -> None:
        self._settings = settings
        self._limits = limits
        self._sandboxes = sandboxes
        self._proxy = proxy
        self._kinds = kinds
        for kind in kinds.values():
            kind.install()

    async def run(self, harness: str, box: str, task: Task, lease: Lease) -> Exit:
        url, profile = f"http://127.0.0.1:{PROXY_PORT}{lease.prefix}", self._settings.profile_for(self._limits.context)
        launch = Launch(task.prompt, task.workdir, task.mcp_servers, url, lease.key, profile, **vars(self._limits))
        command = self._kinds[harness].command(launch)
        folders = {**command.folders, MCP_FOLDER: task.mcp_files} if task.mcp_files else command.folders
        running = asyncio.ensure_future(
            self._sandboxes.run(box, replace(command, folders=folders, proxy=lease.replica))
        )
        remaining = self._settings.timeout_s
        try:
            while remaining > 0 and not (await asyncio.wait([running], timeout=max(remaining, 0.2)))[0]:
                elapsed = await self._sandboxes.running_s(box)
                remaining = self._settings.timeout_s - (elapsed - await self._proxy.waited_s(lease))
        finally:
            if not running.done():
                await self._sandboxes.interrupt(box)
        return await running
