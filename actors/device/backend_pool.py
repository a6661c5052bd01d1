"""The devices of one back end: started on demand, checked before use, and restarted in the background."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from clawtree.actors.device.deadlines import ALL_BROKEN_TIMEOUTS, STALL_TIMEOUTS, START_TIMEOUTS, within
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Device, DeviceSource
from clawtree.core.errors import ClawtreeError, Fault, InputError

BACK_OFF_S = (0, 0, 0.5, 1, 2, 4, 8, 15, 30, 60)
"""The pause before a restart, by the number of failures in a row."""

log = logging.getLogger(__name__)


@dataclass
class Slot:
    """The place of one device in a pool, which outlasts the device's restarts."""

    number: int
    state: Literal["cold", "starting", "ready", "leased", "broken"] = "cold"
    device: Device | None = None
    episodes: int = 0
    failures: int = 0
    """The number of failures since the last clean episode."""


class BackendPool:
    """The slots of one back end, and a first-come queue of the callers that wait for one.

    A slot moves through these states:

    cold ──needed──▶ starting ──▶ ready ──take──▶ leased ──put_back──▶ ready, or starting if due for recycling
    starting or leased ──failure──▶ broken ──restart, with back-off──▶ ready

    For example, with 8 phones and 2 spares, at most 6 are leased. When one breaks, a spare takes the next lease at
    once, and the broken phone is reconnected in the background.
    """

    def __init__(self, kind: str, source: DeviceSource, settings: DeviceSettings) -> None:
        self._kind = kind
        self._source = source
        self._settings = settings
        size = settings.count + settings.spares if source.capacity is None else source.capacity
        self._limit = max(1, size - settings.spares)
        self._slots = [Slot(number) for number in range(size)]
        self._ready: deque[Slot] = deque()
        self._waiting: deque[asyncio.Future[Slot]] = deque()
        self._background: set[asyncio.Task[None]] = set()
        self._totals: Counter[str] = Counter()
        self._last_failure = "it has none"
        self._has_started = False
        self._closed = False
        self.used_at = time.monotonic()

    async def take(self) -> Slot:
        """Wait for a device that passes its health check, and return its slot."""
        asked_at = time.monotonic()
        enqueue = self._waiting.append
        while not self._closed:
            waiter: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
            enqueue(waiter)
            try:
                self._balance()
                while not waiter.done():
                    self._raise_if_stalled(asked_at)
                    await asyncio.wait([waiter], timeout=min(self._settings.timeout_s, 5))
                slot = waiter.result()
                problem = ""
                if not self._closed:
                    problem = await self._health_error(slot)
            except BaseException:
                if waiter.cancel():
                    self._waiting.remove(waiter)
                elif not waiter.exception():
                    self._mark_ready(waiter.result())
                raise
            if self._closed:
                break
            if not problem:
                self.used_at = time.monotonic()
                return slot
            self.discard(slot, problem)
            enqueue = self._waiting.appendleft  # The caller keeps its place in the queue.
        raise Fault("device", "the pool is closed")

    def put_back(self, slot: Slot) -> None:
        """Return a working device to the pool, or restart it if it is due for recycling."""
        slot.failures = 0
        if slot.episodes < self._settings.recycle_after:
            self._mark_ready(slot)
        else:
            log.debug("Recycling %s device %d after %d episodes", self._kind, slot.number, slot.episodes)
            self._totals["recycled"] += 1
            self._start(slot)
            self._balance()

    def discard(self, slot: Slot, problem: str) -> None:
        """Take a failed device out of use, and restart it in the background."""
        self._mark_broken(slot, problem)
        self._spawn(self._bring_up(slot))

    def counts(self) -> Counter[str]:
        states = Counter(slot.state for slot in self._slots)
        now = {"leased": states["leased"], "spare": states["ready"], "broken": states["broken"]}
        return self._totals + Counter(now | {"live": now["leased"] + now["spare"]})

    async def close(self) -> None:
        self._closed = True
        self._fail_waiters(Fault("device", "the pool is closed"))
        for job in self._background:
            job.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await asyncio.gather(*map(self._stop, self._slots))
        with suppress(ClawtreeError):
            await within(self._settings.timeout_s, "closing", self._source.close())

    def _balance(self) -> None:
        """Hand ready devices to those who wait, and start what they and the spares still lack."""
        states = Counter(slot.state for slot in self._slots)
        served = min(len(self._waiting), self._limit - states["leased"])
        lacking = served + self._settings.spares - states["ready"] - states["starting"]
        for _ in range(min(served, len(self._ready))):
            slot = self._ready.popleft()
            slot.state = "leased"
            self._waiting.popleft().set_result(slot)
        cold = [slot for slot in self._slots if slot.state == "cold"]
        for slot in cold[: max(lacking, 0)]:
            self._start(slot)

    def _mark_ready(self, slot: Slot) -> None:
        if not self._closed:
            slot.state = "ready"
            self._ready.append(slot)
            self._balance()

    def _start(self, slot: Slot) -> None:
        log.debug("Starting %s device %d", self._kind, slot.number)
        slot.state = "starting"
        self._spawn(self._bring_up(slot))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        if self._closed:
            work.close()
            return
        job = asyncio.create_task(work)
        self._background.add(job)
        job.add_done_callback(self._background.discard)

    async def _bring_up(self, slot: Slot) -> None:
        """Stop the slot's device, and start another until one works.

        A wrong setting fails the waiters at once, unless an earlier device has shown that the settings work.
        """
        await self._stop(slot)
        while slot.device is None:
            await asyncio.sleep(BACK_OFF_S[min(slot.failures, len(BACK_OFF_S) - 1)])
            try:
                seconds = START_TIMEOUTS * self._settings.timeout_s
                slot.device = await within(seconds, "its start", self._source.start(slot.number))
            except ClawtreeError as error:
                if isinstance(error, InputError) and not self._has_started:
                    self._fail_waiters(error)
                self._mark_broken(slot, _detail(error))
        if slot.state == "broken":
            self._totals["restarts"] += 1
        log.debug("%s device %d is ready", self._kind, slot.number)
        slot.episodes = 0
        self._has_started = True
        self._mark_ready(slot)

    async def _stop(self, slot: Slot) -> None:
        if slot.device:
            with suppress(ClawtreeError):
                await within(self._settings.timeout_s, "closing", slot.device.close())
        slot.device = None
        if self._closed:
            slot.state = "cold"

    async def _health_error(self, slot: Slot) -> str:
        """Return why the device fails its health check, or "" if it passes."""
        assert slot.device
        try:
            healthy = await within(self._settings.timeout_s, "its health check", slot.device.health())
        except ClawtreeError as error:
            return _detail(error)
        return "" if healthy else "it failed its health check"

    def _mark_broken(self, slot: Slot, problem: str) -> None:
        if slot.state != "broken":
            log.warning("%s device %d is out of use: %s", self._kind, slot.number, problem)
        else:
            log.debug("%s device %d failed again: %s", self._kind, slot.number, problem)
        slot.state = "broken"
        slot.failures += 1
        self._last_failure = problem
        self._balance()

    def _fail_waiters(self, error: ClawtreeError) -> None:
        while self._waiting:
            self._waiting.popleft().set_exception(error)

    def _raise_if_stalled(self, asked_at: float) -> None:
        """Raise `Fault` if no device has been used for too long. A queue for busy devices may take any time."""
        waited = time.monotonic() - max(asked_at, self.used_at)
        if any(slot.state in ("starting", "leased") for slot in self._slots):
            timeouts = STALL_TIMEOUTS
            cause = "those that work are leased and unused"
        else:
            timeouts = ALL_BROKEN_TIMEOUTS
            cause = f"the last one to fail: {self._last_failure}"
        if waited > timeouts * self._settings.timeout_s:
            raise Fault("device", f"no {self._kind} device became available in {waited:.0f} s; {cause}")


def _detail(error: ClawtreeError) -> str:
    return error.detail if isinstance(error, Fault) else str(error)
