"""The assistant's one device, held by one task at a time."""

import logging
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

_PRIVATE_KINDS = ("browser", "desktop")
"""The devices that are started for this process, so that no other can be using them."""

log = logging.getLogger(__name__)


class DeviceSession:
    """The connection to the assistant's device.

    A phone is connected for each task, and then restored. A browser or a desktop stays as the last task left it.
    """

    def __init__(self, options: Options, settings: DeviceSettings) -> None:
        self.is_practice = bool(options.practice)
        self._start = _start_of(options)
        self._settings = replace(settings, count=1, spares=0)
        self._addresses = settings.address_list()
        require(len(self._addresses) <= 1, "the assistant works one device; give one in devices.addresses")
        self._held: tuple[DevicePool, str] | None = None

    def check(self) -> None:
        """Raise if it is unclear which device is meant. This may ask the adb or hdc server, so it waits for a task."""
        count = open_source(self._start.kind, self._settings).capacity
        require(count in (None, 1), f"there are {count} devices to choose from; name one with devices.addresses=SERIAL")

    @asynccontextmanager
    async def use(self) -> AsyncIterator[tuple[DevicePool, str]]:
        """Yield the device's pool and lease for one task. Raise `Busy` while another process has the phone."""
        if self._start.kind in _PRIVATE_KINDS:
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
        if self._held:
            pool, _ = self._held
            self._held = None
            await pool.close()

    async def _connect(self) -> tuple[DevicePool, str]:
        if not self._held:
            pool = DevicePool(self._settings, _open_with_optional_labels)
            before = DECLINING.set(not self.is_practice)
            try:
                lease = await pool.lease(self._start.kind, "assistant")
                await pool.reset(lease, self._start)
            except BaseException:
                await pool.close()
                raise
            finally:
                DECLINING.reset(before)
            log.debug("Connected to a %s device", self._start.kind)
            self._held = (pool, lease)
        elif self.is_practice:
            pool, lease = self._held
            await pool.reset(lease, self._start)
        return self._held


class _LabelsOptional:
    """A wrapper for a device source and its devices, under which a screen without a UI tree is no fault.

    A screen that never comes to rest, as under a video, has no UI tree. It then counts as unlabelled.
    """

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def start(self, slot: int) -> "_LabelsOptional":
        return _LabelsOptional(await self._inner.start(slot))

    async def elements(self) -> Sequence[Element]:
        try:
            return await self._inner.elements()
        except Fault:
            if not await self._inner.health():
                raise
            return ()


def _open_with_optional_labels(kind: str, settings: DeviceSettings) -> Any:
    return _LabelsOptional(open_source(kind, settings))


def _start_of(options: Options) -> DeviceTask:
    """Return the device task that puts the device where the options say that tasks begin."""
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
