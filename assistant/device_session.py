"""The assistant's one device, held by one task at a time."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from clawtree.actors.device.browser.page import DECLINING
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.assistant.device_lock import holding
from clawtree.assistant.options import Options
from clawtree.bench.gui_tasks.apps.tasks import opening
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.devices import DeviceTask, Element
from clawtree.core.errors import Fault, InputError, require

_OWN = ("browser", "desktop")
"""They are started for this process, so no other can be using them."""


class DeviceSession:
    """A phone is connected for each task, and then restored. A browser or a desktop stays as the last task left it."""

    def __init__(self, options: Options, settings: DeviceSettings) -> None:
        self.practises = bool(options.practice)
        self._start = _start_of(options)
        self._settings = replace(settings, count=1, spares=0)
        self._addresses = settings.address_list()
        require(len(self._addresses) <= 1, "the assistant works one device; give one in devices.addresses")
        self._held: tuple[DevicePool, str] | None = None

    def check(self) -> None:
        """It may ask the adb or hdc server, which is why a gateway's server leaves it to the task."""
        count = open_source(self._start.kind, self._settings).capacity
        require(count in (None, 1), f"there are {count} devices to choose from; name one with devices.addresses=SERIAL")

    @asynccontextmanager
    async def use(self) -> AsyncIterator[tuple[DevicePool, str]]:
        """Raises `Busy` while another process has the phone."""
        if self._start.kind in _OWN:
            try:
                yield await self._connect()
            except Fault as fault:
                if fault.boundary == "device":
                    await self.close()
                raise
            return
        with holding(self._start.kind, next(iter(self._addresses), None)):
            try:
                yield await self._connect()
            finally:
                await self.close()

    async def close(self) -> None:
        held, self._held = self._held, None
        if held:
            await held[0].close()

    async def _connect(self) -> tuple[DevicePool, str]:
        if not self._held:
            pool, before = DevicePool(self._settings, _open_forgiving), DECLINING.set(not self.practises)
            try:
                await pool.reset(lease := await pool.lease(self._start.kind, "assistant"), self._start)
            except BaseException:
                await pool.close()
                raise
            finally:
                DECLINING.reset(before)
            self._held = pool, lease
        elif self.practises:
            await self._held[0].reset(self._held[1], self._start)
        return self._held


class _Forgiving:
    """A source or its device. A screen that never rests, as under a video, has no UI tree: it counts as unlabelled."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def start(self, slot: int) -> "_Forgiving":
        return _Forgiving(await self._inner.start(slot))

    async def elements(self) -> Sequence[Element]:
        try:
            return await self._inner.elements()
        except Fault:
            if not await self._inner.health():
                raise
            return ()


def _open_forgiving(kind: str, settings: DeviceSettings) -> Any:
    return _Forgiving(open_source(kind, settings))


def _start_of(options: Options) -> DeviceTask:
    if options.practice:
        start = load_tasks(options.practice, limit=1)[0].device
        if not start:
            raise InputError(f"--practice {options.practice} has no task on a device; give a set such as apps:trains")
    elif options.open:
        start = opening(options.open)
    else:
        require(options.device != "browser", "the browser needs a page to start on; add --open URL")
        start = DeviceTask(options.device or "android", judged=True)
    require(options.device in (None, start.kind), f"--device {options.device} does not fit; it needs a {start.kind}")
    return start
