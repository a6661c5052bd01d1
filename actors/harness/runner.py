"""Running a harness in a sandbox until it ends or has used its time."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clawtree.actors.harness.launch import HarnessKind, Launch
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.runtime.telemetry.status import tally
from clawtree.bench.tasks.task import MCP_FOLDER, Task
from clawtree.bench.tasks.time_limit import time_limit_s
from clawtree.core.sandboxing import PROXY_PORT, Command, Exit, Sandboxes
from clawtree.proxy.server.admin import Lease, ProxyAdmin

CLOCK_S = 2
"""How often the time of a harness is read that may start again: once it has ended, that cannot be done."""
MOST_NOMINAL_TOKENS = 32_000
"""Claude Code and opencode ask for no more, whatever they are told."""


@dataclass(frozen=True)
class ModelLimits:
    """What a harness is told about the model."""

    context: int
    max_tokens: int | None
    reply_timeout_s: float

    @property
    def nominal_reply_tokens(self) -> int | None:
        """The reply length to tell a harness when there is no limit. Harnesses keep that much of the context free."""
        return None if self.max_tokens else min(self.context // 8, MOST_NOMINAL_TOKENS)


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
        self._running: dict[str, tuple[str, str]] = {}
        """The harness and the task, by sandbox, oldest first."""
        for kind in kinds.values():
            kind.install()

    def status_line(self) -> str:
        running = list(self._running.values())
        return f"{tally(Counter(harness for harness, _ in running))} | oldest: {running[0][1]}" if running else "idle"

    async def check(self) -> None:
        """Raises `Fault` while it or its sandboxes are out of reach."""
        await self._sandboxes.running_s("")

    async def run(self, harness: str, box: str, task: Task, lease: Lease, directed: bool = False) -> Exit:
        """A `directed` harness is started again while the user has more to say, with the time that it has left."""
        self._running[box] = harness, task.id
        try:
            return await self._run(harness, box, task, lease, directed)
        finally:
            del self._running[box]

    async def _run(self, harness: str, box: str, task: Task, lease: Lease, directed: bool) -> Exit:
        limits = self._limits
        launch = Launch(
            task.prompt,
            task.workdir,
            task.mcp_servers,
            url=f"http://127.0.0.1:{PROXY_PORT}{lease.prefix}",
            key=lease.key,
            profile=self._settings.profile_for(limits.context),
            context=limits.context,
            max_tokens=limits.max_tokens or limits.nominal_reply_tokens or limits.context,
            reply_timeout_s=limits.reply_timeout_s,
        )
        command = self._kinds[harness].command(launch)
        folders = {**command.folders, MCP_FOLDER: task.mcp_files} if task.mcp_files else command.folders
        command = replace(command, folders=folders, proxy=lease.replica)
        left_s = time_limit_s(task, self._settings.timeout_s)
        waited_s = 0.0
        while True:
            result, left_s = await self._start(box, command, lease, left_s, waited_s, CLOCK_S if directed else math.inf)
            if not directed or result.limit or result.code or left_s <= 0 or not await self._proxy.resume(lease):
                return result
            command, waited_s = replace(command, resumes=True), await self._proxy.waited_s(lease)

    async def _start(
        self, box: str, command: Command, lease: Lease, timeout_s: float, waited_s: float, clock_s: float
    ) -> tuple[Exit, float]:
        """With the time that was left at the last look. `waited_s` is the rollout's wait for the model so far."""
        running, remaining = asyncio.ensure_future(self._sandboxes.run(box, command)), timeout_s
        try:
            while remaining > 0 and not (await asyncio.wait([running], timeout=min(max(remaining, 0.2), clock_s)))[0]:
                elapsed = await self._sandboxes.running_s(box)
                own_s = elapsed - (await self._proxy.waited_s(lease) - waited_s)
                remaining = timeout_s - own_s if elapsed else remaining  # It has not started, or has just ended.
        finally:
            if not running.done():
                await self._sandboxes.interrupt(box)
        return await running, remaining
