"""A device that a benchmark's own code runs, through a driver in `bench.gui_tasks.online.drivers`."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from clawtree.actors.device.addresses import AddressedSource
from clawtree.actors.device.benchmarks.process import DriverProcess
from clawtree.actors.device.benchmarks.verdicts import gave_up, outcome_of
from clawtree.actors.device.deadlines import TASK_TIMEOUTS
from clawtree.actors.device.refusals import Refused, pointer_refusal
from clawtree.actors.device.screenshots import png_size
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.reading.fields import encodable

Translate = Callable[[Action, tuple[int, int]], dict[str, Any]]
"""A function that turns an action and the screen's size into the arguments of the driver's `act`."""


class DrivenDevice:
    """A `Device` that forwards each call to a driver process."""

    def __init__(
        self, driver: str, address: str, settings: DeviceSettings, settle_s: float, translate: Translate
    ) -> None:
        self._timeout_s = settings.timeout_s
        self._translate = translate
        self._settle_s = settle_s if settings.settle_s is None else settings.settle_s
        self._driver = DriverProcess(driver, address, self._settle_s)
        self._size: tuple[int, int] | None = None

    async def reset(self, task: DeviceTask) -> str:
        setup = dict(task.setup)
        await self._driver.use(setup.pop("checkout"))
        return await self._driver.call("reset", TASK_TIMEOUTS * self._timeout_s, **setup)

    async def observe(self) -> Screen:
        png = base64.b64decode(await self._driver.call("screenshot", self._timeout_s))
        self._size = png_size(png)
        return Screen(png, *self._size)

    async def act(self, action: Action) -> Effect:
        if not self._size:
            await self.observe()
        assert self._size
        if refused := pointer_refusal(action, self._size):
            return Effect(refused=refused)
        try:
            arguments = self._translate(replace(action, text=encodable(action.text)), self._size)
        except Refused as refusal:
            return Effect(refused=str(refusal))
        await self._driver.call("act", self._timeout_s + self._settle_s, **arguments)
        return Effect()

    async def health(self) -> bool:
        """Check the driver process only, since each reset replaces the guest VM."""
        return self._driver.healthy

    async def score(self, ending: Action | None) -> Outcome | None:
        answer = encodable(ending.text) if ending and ending.kind == "answer" else ""
        word = ""
        if ending:
            word = "failure" if gave_up(ending) else "success"
        seconds = TASK_TIMEOUTS * self._timeout_s
        return outcome_of(await self._driver.call("score", seconds, ending=word, answer=answer))

    async def elements(self) -> Sequence[Element]:
        return ()

    async def solve(self) -> Sequence[Action] | None:
        return None

    async def close(self) -> None:
        await self._driver.close()


def driven_source(
    driver: str, addresses: Sequence[str], settings: DeviceSettings, settle_s: float, translate: Translate, shared: bool
) -> DeviceSource:
    """Return a source of driven devices. `settle_s` is the benchmark's default pause after an action."""

    async def connect(address: str) -> DrivenDevice:
        return DrivenDevice(driver, address, settings, settle_s, translate)

    return AddressedSource(settings, addresses, connect, shared)
