"""Exclusive leases on devices. A device that faults ends its lease, and no other takes its place in that episode."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from clawtree.actors.device.backend_pool import BackendPool, Slot
from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.deadlines import TASK_TIMEOUTS, within
from clawtree.actors.device.screenshots import png_size
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, Device, DeviceSource, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault

COUNTS = ("live", "leased", "spare", "broken", "restarts", "recycled")

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass
class _Lease:
    """One holder's use of one device."""

    holder: str
    backend: BackendPool
    slot: Slot
    steps: dict[int, tuple[Action, asyncio.Task[Effect]]] = field(default_factory=dict)
    """The actions since the last reset, by step number, so that one which is sent again is applied once."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending_calls: int = 0
    """The calls that are running or queued. The device goes back only after the last."""
    problem: str = ""
    """The failure that ended the lease, if one did."""
    released: bool = False

    def require_open(self) -> None:
        if self.problem or self.released:
            raise Fault("device", self.problem or "the lease has ended")


class DevicePool:
    """The implementation of `Devices` that the `Device` actor hosts.

    It opens a `BackendPool` for each back end on first use. The calls on one lease run one at a time, each under a
    deadline. Leases are exclusive only within this pool, so two runs must not be given the same phone.
    """

    def __init__(
        self, settings: DeviceSettings, open_source: Callable[[str, DeviceSettings], DeviceSource] = open_source
    ) -> None:
        self._settings = settings
        self._open_source = open_source
        self._backends: dict[str, BackendPool] = {}
        self._opening = asyncio.Lock()
        self._leases: dict[str, _Lease] = {}
        self._calls: set[asyncio.Task[Any]] = set()
        self._deaths: Counter[str] = Counter()
        """How often each holder has been reported dead, to notice a death during a wait for a device."""
        self._closed = False

    async def lease(self, kind: str, holder: str) -> str:
        deaths = self._deaths[holder]
        backend = await self._backend_pool(kind)
        name = secrets.token_hex(8)
        slot = await backend.take()
        if self._deaths[holder] > deaths:
            backend.put_back(slot)
            raise Fault("device", f"{holder} died while it waited for a device")
        self._leases[name] = _Lease(holder, backend, slot)
        log.debug("Leased %s device %d to %s", kind, slot.number, holder)
        return name

    async def reset(self, lease: str, task: DeviceTask) -> str:
        held = self._open_lease(lease)
        held.steps.clear()
        held.slot.episodes += 1
        return await asyncio.shield(self._call(held, "the reset", lambda device: device.reset(task), TASK_TIMEOUTS))

    async def observe(self, lease: str) -> Screen:
        return await asyncio.shield(self._call(self._open_lease(lease), "the screenshot", _checked_screen))

    async def act(self, lease: str, step: int, action: Action) -> Effect:
        held = self._open_lease(lease)
        if step not in held.steps:
            call = self._call(held, f"`{action.kind}`", lambda device: device.act(action))
            held.steps[step] = (action, call)
        first, call = held.steps[step]
        if first != action:
            raise Fault("device", f"step {step} was sent again with another action")
        return await asyncio.shield(call)

    async def score(self, lease: str, ending: Action | None) -> Outcome | None:
        call = self._call(self._open_lease(lease), "the verifier", lambda device: device.score(ending), TASK_TIMEOUTS)
        return await asyncio.shield(call)

    async def elements(self, lease: str) -> Sequence[Element]:
        return await asyncio.shield(
            self._call(self._open_lease(lease), "the UI tree", lambda device: device.elements())
        )

    async def solve(self, lease: str) -> Sequence[Action] | None:
        call = self._call(
            self._open_lease(lease), "the reference solution", lambda device: device.solve(), TASK_TIMEOUTS
        )
        return await asyncio.shield(call)

    async def release(self, lease: str) -> None:
        if held := self._leases.pop(lease, None):
            log.debug("%s released device %d", held.holder, held.slot.number)
            held.released = True
            self._put_back_if_idle(held)

    async def release_all(self, holder: str) -> None:
        log.debug("Releasing the leases of %s, which has died", holder)
        self._deaths[holder] += 1
        for name in [name for name, held in self._leases.items() if held.holder == holder]:
            await self.release(name)

    async def counts(self) -> dict[str, int]:
        totals = sum((backend.counts() for backend in self._backends.values()), Counter[str]())
        return {name: totals[name] for name in COUNTS}

    def status_line(self) -> str:
        line = "{0}: {1[leased]} leased, {1[spare]} spare, {1[broken]} broken, {1[restarts]} restarts"
        return (
            " | ".join(line.format(kind, backend.counts()) for kind, backend in list(self._backends.items())) or "idle"
        )

    async def close(self) -> None:
        self._closed = True
        self._leases.clear()
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        async with self._opening:
            await asyncio.gather(*(backend.close() for backend in self._backends.values()))

    async def _backend_pool(self, kind: str) -> BackendPool:
        async with self._opening:
            if self._closed:
                raise Fault("device", "the pool is closed")
            if kind not in self._backends:
                opening = asyncio.to_thread(self._open_source, kind, self._settings)
                source = await within(TASK_TIMEOUTS * self._settings.timeout_s, f"opening {kind}", opening)
                self._backends[kind] = BackendPool(kind, source, self._settings)
            return self._backends[kind]

    def _open_lease(self, lease: str) -> _Lease:
        if lease not in self._leases:
            raise Fault("device", "the lease has ended")
        self._leases[lease].require_open()
        return self._leases[lease]

    def _call(
        self, held: _Lease, what: str, work: Callable[[Device], Awaitable[T]], timeouts: int = 1
    ) -> asyncio.Task[T]:
        """Start a call on the device.

        It runs to its end even if its caller is cancelled, so that no device is left in the middle of an action.
        """
        held.pending_calls += 1
        seconds = timeouts * self._settings.timeout_s + (self._settings.settle_s or 0)
        call = asyncio.create_task(self._run(held, what, work, seconds))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        return call

    async def _run(self, held: _Lease, what: str, work: Callable[[Device], Awaitable[T]], seconds: float) -> T:
        try:
            async with held.lock:
                held.require_open()
                assert held.slot.device
                try:
                    result = await within(seconds, what, work(held.slot.device))
                except Fault as fault:
                    held.problem = fault.detail or "the device failed"
                    held.backend.discard(held.slot, held.problem)
                    raise
                held.backend.used_at = time.monotonic()
                return result
        except asyncio.CancelledError:
            held.problem = "the pool is closed"
            raise Fault("device", held.problem) from None
        finally:
            held.pending_calls -= 1
            self._put_back_if_idle(held)

    def _forget(self, call: asyncio.Task[Any]) -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # Its caller may be gone, and asyncio would then log it.

    def _put_back_if_idle(self, held: _Lease) -> None:
        if held.released and not held.pending_calls and not held.problem:
            held.backend.put_back(held.slot)


async def _checked_screen(device: Device) -> Screen:
    screen = await device.observe()
    if (size := png_size(screen.png)) != (screen.width, screen.height):
        raise Fault("device", f"the screenshot has {size} pixels, but the screen {screen.width, screen.height}")
    return screen
