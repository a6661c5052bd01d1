"""Trying drafts in browsers with no network, and telling a broken app from a broken browser."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from clawtree.actors.device.browser.apps import AppSite
from clawtree.actors.device.browser.device import Browser, Browsers
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.apps.audit import audit
from clawtree.bench.gui_tasks.apps.changes import too_wide
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import Fault
from clawtree.synth.journal import Value

MAX_STATE_CHARS = 30_000
_STAGES = {"start": "at the start", "solution": "solved", "reset": "after a reset", "near_miss": "near misses"}


class BrowserAuditor:
    """Runs drafted apps in a pool of browsers. Each result has a `problem`, which is empty for none."""

    def __init__(self, settings: DeviceSettings) -> None:
        self._browsers = Browsers(settings)
        self._idle: list[Browser] = []
        self._slots = asyncio.Semaphore(settings.count)

    async def open(self, opening: DeviceTask) -> Value:
        """Check that the app starts the same way twice. The result also has its first `state`, as JSON."""

        async def check_start(browser: Browser) -> Value:
            await browser.reset(opening)
            state = json.dumps(await _state(browser))
            first = await browser.observe()
            if not await browser.elements():
                return {"problem": "its first screen is empty"}
            await browser.reset(opening)
            repeats = (await browser.observe()).state == first.state
            return {"problem": "" if repeats else "it starts differently each time", "state": state[:MAX_STATE_CHARS]}

        return await self._with_retry(check_start)

    async def audit(self, task: DeviceTask) -> Value:
        """Check that a task scores 0 at the start and 1 once solved, and that its `changes` are not too wide."""

        async def check(browser: Browser) -> Value:
            flaw = await audit(browser, task)
            problem = f"{_STAGES[flaw.stage]}: {flaw.detail}" if flaw else ""
            if flaw and flaw.fault:
                raise Fault("device", problem)
            return {"problem": problem or await _harm_allowed(browser, task)}

        return await self._with_retry(check)

    async def close(self) -> None:
        await self._browsers.close()

    async def _with_retry(self, work: Callable[[Browser], Awaitable[Value]]) -> Value:
        """Run `work` in a browser.

        A failure is the app's when it comes again, in the same words, in a new browser that works.
        """
        failures: list[str] = []
        async with self._slots:
            while len(set(failures)) == len(failures):
                if len(failures) == 3:
                    raise Fault("device", failures[-1])
                browser = self._idle.pop() if self._idle and not failures else await self._browsers.start(0)
                try:
                    result = await work(browser)
                except Fault as fault:
                    failures.append(fault.detail)
                    await browser.close()
                else:
                    self._idle.append(browser)
                    return result
        return {"problem": failures[-1]}


async def _harm_allowed(browser: Browser, task: DeviceTask) -> str:
    await browser.reset(task)
    before = await _state(browser)
    await browser.solve()
    wide = too_wide(before, await _state(browser), task.setup["changes"])
    return f"`{wide[0]}` in `changes` allows harm to items that the solution leaves alone; narrow it" if wide else ""


async def _state(browser: Browser) -> dict[str, Any]:
    assert isinstance(browser.site, AppSite)
    return (await browser.site.snapshot()).state
