"""The devices of one back end: started on demand, checked before use, and restarted in the background."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from clawtree.actors.device.deadlines import PATIENCE_TIMEOUTS, STALL_TIMEOUTS, START_TIMEOUTS, within
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Device, DeviceSource
from clawtree.core.errors import ClawtreeError, Fault, InputError

BACK_OFF_S = (0, 0, 0.5, 1, 2, 4, 8, 15, 30, 60)
"""By the number of failures in a row."""

log = logging.getLogger(__name__)


@dataclass
class Slot:
    number: int
    state: Literal["cold", "starting", "ready", "leased", "broken"] = "cold"
    device: Device | None = None
    episodes: int = 0
    failures: int = 0
    """Since its last clean episode."""


class BackendPool:
    def __init__(self, kind: str, source: DeviceSource, settings: DeviceSettings) -> None:
        self._kind, self._source, self._settings = kind, source, settings
        size = settings.count + settings.spares if source.capacity is None else source.capacity
        self._limit = max(1, size - settings.spares)
        self._slots = [Slot(number) for number in range(size)]
        self._ready: deque[Slot] = deque()
        self._waiting: deque[asyncio.Future[Slot]] = deque()
        self._jobs: set[asyncio.Task[None]] = set()
        self._totals: Counter[str] = Counter()
        self._problem = "it has none"
        self._has_started = self._closed = False
        self.used_at = time.monotonic()

    async def take(self) -> Slot:
        asked, join = time.monotonic(), self._waiting.append
        while not self._closed:
            turn: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
            join(turn)
            try:
                self._balance()
                while not turn.done():
                    self._require_hope(asked)
                    await asyncio.wait([turn], timeout=min(self._settings.timeout_s, 5))
                slot = turn.result()
                problem = "" if self._closed else await self._ailment(slot)
            except BaseException:
                if turn.cancel():
                    self._waiting.remove(turn)
                elif not turn.exception():
                    self._shelve(turn.result())
                raise
            if self._closed:
                break
            if not problem:
                self.used_at = time.monotonic()
                return slot
            self.discard(slot, problem)
            join = self._waiting.appendleft
        raise Fault("device", "the pool is closed")

    def put_back(self, slot: Slot) -> None:
        slot.failures = 0
        if slot.episodes < self._settings.recycle_after:
            self._shelve(slot)
        else:
            self._totals["recycled"] += 1
            self._start(slot)
            self._balance()

    def discard(self, slot: Slot, problem: str) -> None:
        self._note_failure(slot, problem)
        self._spawn(self._bring_up(slot))

    def counts(self) -> Counter[str]:
        states = Counter(slot.state for slot in self._slots)
        now = {"leased": states["leased"], "spare": states["ready"], "broken": states["broken"]}
        return self._totals + Counter(now | {"live": now["leased"] + now["spare"]})

    async def close(self) -> None:
        self._closed = True
        self._turn_away(Fault("device", "the pool is closed"))
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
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
        for slot in [slot for slot in self._slots if slot.state == "cold"][: max(lacking, 0)]:
            self._start(slot)

    def _shelve(self, slot: Slot) -> None:
        if not self._closed:
            slot.state = "ready"
            self._ready.append(slot)
            self._balance()

    def _start(self, slot: Slot) -> None:
        slot.state = "starting"
        self._spawn(self._bring_up(slot))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        if self._closed:
            return work.close()
        job = asyncio.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    async def _bring_up(self, slot: Slot) -> None:
        await self._stop(slot)
        while slot.device is None:
            await asyncio.sleep(BACK_OFF_S[min(slot.failures, len(BACK_OFF_S) - 1)])
            try:
                seconds = START_TIMEOUTS * self._settings.timeout_s
                slot.device = await within(seconds, "its start", self._source.start(slot.number))
            except ClawtreeError as error:
                if isinstance(error, InputError) and not self._has_started:
                    self._turn_away(error)
                self._note_failure(slot, error.detail if isinstance(error, Fault) else str(error))
        self._totals["restarts"] += slot.state == "broken"
        slot.episodes, self._has_started = 0, True
        self._shelve(slot)

    async def _stop(self, slot: Slot) -> None:
        if slot.device:
            with suppress(ClawtreeError):
                await within(self._settings.timeout_s, "closing", slot.device.close())
        slot.device, slot.state = None, "cold" if self._closed else slot.state

    async def _ailment(self, slot: Slot) -> str:
        assert slot.device
        try:
            healthy = await within(self._settings.timeout_s, "its health check", slot.device.health())
        except ClawtreeError as error:
            return error.detail if isinstance(error, Fault) else str(error)
        return "" if healthy else "it failed its health check"

    def _note_failure(self, slot: Slot, problem: str) -> None:
        if slot.state != "broken":
            log.warning("%s device %d is out of use: %s", self._kind, slot.number, problem)
        slot.state, slot.failures, self._problem = "broken", slot.failures + 1, problem
        self._balance()

    def _turn_away(self, error: ClawtreeError) -> None:
        while self._waiting:
            self._waiting.popleft().set_exception(error)

    def _require_hope(self, asked: float) -> None:
        """A queue for devices that are at work may take any time."""
        waited = time.monotonic() - max(asked, self.used_at)
        hopeful = any(slot.state in ("starting", "leased") for slot in self._slots)
        if waited > (STALL_TIMEOUTS if hopeful else PATIENCE_TIMEOUTS) * self._settings.timeout_s:
            cause = "those that work are leased and unused" if hopeful else f"the last one to fail: {self._problem}"
            raise Fault("device", f"no {self._kind} device could be had for {waited:.0f} s; {cause}")
