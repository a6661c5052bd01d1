"""Running a harness in a sandbox until it ends or has used its time."""

import asyncio
import time
from dataclasses import dataclass, replace

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.harness.launch import Launch
from clawtree.actors.harness.settings import HarnessSettings
from clawtree.core.sandboxing import PROXY_PORT, Exit, Sandboxes
from clawtree.proxy.admin import Lease, ProxyAdmin


@dataclass(frozen=True)
class ModelLimits:
    """What a harness is told about the model."""

    context: int
    max_tokens: int
    reply_timeout_s: float


class HarnessRunner:
    """It lives on the node of its sandboxes, where it installs the harness."""

    def __init__(self, settings: HarnessSettings, limits: ModelLimits, sandboxes: Sandboxes, proxy: ProxyAdmin) -> None:
        self._settings = settings
        self._limits = limits
        self._sandboxes = sandboxes
        self._proxy = proxy
        self._kind = HARNESSES[settings.name]
        self._kind.install()

    async def run(self, box: str, prompt: str, lease: Lease) -> Exit:
        url = f"http://127.0.0.1:{PROXY_PORT}{lease.prefix}"
        launch = Launch(prompt, url, lease.key, self._settings.profile_for(self._limits.context), **vars(self._limits))
        running = asyncio.ensure_future(
            self._sandboxes.run(box, replace(self._kind.command(launch), proxy=lease.replica))
        )
        started, remaining = time.monotonic(), self._settings.timeout_s
        try:
            while remaining > 0 and not (await asyncio.wait([running], timeout=max(remaining, 0.2)))[0]:
                elapsed = time.monotonic() - started
                remaining = self._settings.timeout_s - (elapsed - await self._proxy.waited_s(lease))
        finally:
            if not running.done():
                await self._sandboxes.interrupt(box)
        return await running
