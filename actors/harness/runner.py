"""Running a harness in a sandbox until it ends or has used its time."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clawtree.actors.harness.launch import HarnessKind, Launch
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.actors.runtime.telemetry.status import tally
from clawtree.bench.scoring.workspace import CHORE_TIMEOUT_S
from clawtree.bench.tasks.task import MCP_FOLDER, Task
from clawtree.bench.tasks.time_limit import time_limit_s
from clawtree.core.sandboxing import HOME, PATH, PROXY_PORT, Command, Exit, Sandboxes
from clawtree.proxy.server.admin import Lease, ProxyAdmin

CLOCK_POLL_S = 2
"""How often a restartable harness's clock is read. Once the harness has exited, its clock can no longer be read."""
LEAST_POLL_S = 0.2
MOST_NOMINAL_TOKENS = 32_000
"""The longest reply that Claude Code and opencode ask for, whatever they are told."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelLimits:
    """What a harness is told about the model."""

    context: int
    max_tokens: int | None
    reply_timeout_s: float

    @property
    def nominal_reply_tokens(self) -> int | None:
        """The reply length to tell a harness when there is no limit. Harnesses keep that much of the context free."""
        if self.max_tokens:
            return None
        return min(self.context // 8, MOST_NOMINAL_TOKENS)


@dataclass(frozen=True)
class _Place:
    """An agent's folders and PATH. In a live container, they depend on the image and on the agent's user."""

    workdir: str
    home: str = HOME
    path: str = PATH


class HarnessRunner:
    """The class behind the `Harness` actor. It installs the harnesses on its node, and runs them in sandboxes.

    It also holds each agent to its time limit. Waits for the model do not count, so that load never becomes reward:
    an agent that has run for 100 s, and waited for replies in 70 of them, has used 30 s.
    """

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
        if not running:
            return "idle"
        harnesses = Counter(harness for harness, _ in running)
        _, oldest_task = running[0]
        return f"{tally(harnesses)} | oldest: {oldest_task}"

    async def check(self) -> None:
        """Raise `Fault` while the sandboxes are out of reach."""
        await self._sandboxes.running_s("")

    async def mounts(self, harness: str) -> Mapping[str, str]:
        """Return the node's folders that a harness needs, which a live container must know from its start."""
        launch = self._launch(Task("", "", "/", {}, None), _Place("/"), url="", key="")
        return self._kinds[harness].command(launch).mounts

    async def run(self, harness: str, sandbox_id: str, task: Task, lease: Lease, restartable: bool = False) -> Exit:
        """Run a harness on a task, and return how it exited.

        A `restartable` harness is started again while the simulated user has more to say, with the time it has left.
        """
        self._running[sandbox_id] = (harness, task.id)
        try:
            command = self._command(harness, task, await self._place(sandbox_id, task), lease)
            left_s = time_limit_s(task, self._settings.timeout_s)
            poll_s = CLOCK_POLL_S if restartable else math.inf
            waited_s = 0.0
            while True:
                log.debug("Starting %s in sandbox %s, with %.0f s left", harness, sandbox_id, left_s)
                result, left_s = await self._run_once(
                    sandbox_id, command, lease, timeout_s=left_s, waited_before_s=waited_s, poll_s=poll_s
                )
                may_restart = restartable and not result.limit and not result.code and left_s > 0
                if not may_restart or not await self._proxy.resume(lease):
                    return result
                command = replace(command, resumes=True)
                waited_s = await self._proxy.waited_s(lease)
        finally:
            del self._running[sandbox_id]

    async def _place(self, sandbox_id: str, task: Task) -> _Place:
        if task.environment.whole_root:
            argv = ["sh", "-c", 'printf "%s\\n" "$(pwd)" "$HOME" "$PATH"']
            found = await self._sandboxes.run(
                sandbox_id, Command(argv, user=task.phase.user, timeout_s=CHORE_TIMEOUT_S)
            )
            lines = found.stdout.splitlines()
            if len(lines) == 3 and all(map(str.isprintable, lines)):  # An earlier step may have wrecked the root.
                return _Place(*lines)
        return _Place(task.workdir)

    def _launch(self, task: Task, place: _Place, url: str, key: str) -> Launch:
        limits = self._limits
        return Launch(
            prompt=task.prompt,
            workdir=place.workdir,
            mcp_servers=task.mcp_servers,
            url=url,
            key=key,
            profile=self._settings.profile_for(limits.context),
            context=limits.context,
            max_tokens=limits.max_tokens or limits.nominal_reply_tokens or limits.context,
            reply_timeout_s=limits.reply_timeout_s,
            home=place.home,
        )

    def _command(self, harness: str, task: Task, place: _Place, lease: Lease) -> Command:
        """Return the harness's command, with the task's MCP servers and the way to the rollout's proxy replica."""
        launch = self._launch(task, place, f"http://127.0.0.1:{PROXY_PORT}{lease.prefix}", lease.key)
        command = self._kinds[harness].command(launch)
        folders = dict(command.folders)
        if task.mcp_files:
            folders[MCP_FOLDER] = task.mcp_files
        env = dict(command.env)
        if env.get("PATH", "").endswith(PATH):  # A harness's own folders go in front of the image's.
            env["PATH"] = env["PATH"].removesuffix(PATH) + place.path
        phase = task.phase
        return replace(command, env=env, folders=folders, proxy=lease.replica, user=phase.user, network=phase.network)

    async def _run_once(
        self,
        sandbox_id: str,
        command: Command,
        lease: Lease,
        *,
        timeout_s: float,
        waited_before_s: float,
        poll_s: float,
    ) -> tuple[Exit, float]:
        """Run the command until it exits or has used its time. Return its exit, and the time left at the last poll.

        `waited_before_s` is the rollout's wait for the model before this start.
        """
        running = asyncio.ensure_future(self._sandboxes.run(sandbox_id, command))
        left_s = timeout_s
        try:
            while left_s > 0:
                await asyncio.wait([running], timeout=min(max(left_s, LEAST_POLL_S), poll_s))
                if running.done():
                    break
                elapsed_s = await self._sandboxes.running_s(sandbox_id)
                waited_s = await self._proxy.waited_s(lease) - waited_before_s
                if elapsed_s:  # Otherwise it has not started, or has just ended.
                    left_s = timeout_s - (elapsed_s - waited_s)
        finally:
            if not running.done():
                log.debug("Interrupting the harness in sandbox %s, with %.1f s left", sandbox_id, left_s)
                await self._sandboxes.interrupt(sandbox_id)
        return await running, left_s
