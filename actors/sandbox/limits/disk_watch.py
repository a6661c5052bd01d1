"""The limit on what a command adds to a disk, and who answers for a disk that runs short.

A tick costs one `statvfs`, however many commands run. No command can have added more than the free space has
fallen, so one is measured only when that could have taken it past its limit, and once more when it ends.
"""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from clawtree.actors.sandbox.limits.disk_usage import ENDLESS, Space, written_bytes
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import BREAKING_LIMITS, Exit, Limit

TICK_S = 0.1
FILES_PER_MB = 64
MARGIN = Space(512 << 20, 10_000)
"""With less free than this, or a twentieth of a small disk, a write may have failed between two ticks."""
LOW_MARGINS = 4
ROOM_TIMEOUT_S = 10
REST_PER_WALK = 4
"""A command that stays near its limit takes a fifth of a core to watch, at most."""


@dataclass(frozen=True)
class Footprint:
    """One command on the disk. `measure` and `processes` may block."""

    measure: Callable[[list[Path], Space], Space]
    """Given its processes and a ceiling."""
    given: Space
    """What was there before it."""
    processes: Callable[[], list[Path]]
    stop: Callable[[Limit], None]


@dataclass(eq=False)
class _Account:
    footprint: Footprint
    share: Space
    """With more than this, a shortage is its doing."""
    fallen: Space
    """The disk's count when `added` was measured."""
    added: Space = field(default_factory=Space)
    written: int = 0
    most_written: int = 0
    rests_until: float = 0.0
    saw_low: bool = False
    saw_full: bool = False
    stopped: bool = False


class DiskWatch:
    def __init__(self, folder: Path, limit_mb: int) -> None:
        self._folder = folder
        self._limit = Space(limit_mb << 20, limit_mb * FILES_PER_MB)
        self._accounts: set[_Account] = set()
        self._free = self._margin = Space()
        self._fallen = self._fallen_at_survey = Space()
        """The sum of every fall of the free space."""
        self._slack = Space()
        """How much further it must fall before any command can be due."""
        self._ticking: asyncio.Task[None] | None = None
        self._walker = ThreadPoolExecutor(1)

    def require_room(self) -> None:
        self._look()
        if self._is_within(1):
            raise self._shortage()

    async def wait_for_room(self) -> None:
        """The files of whoever filled the disk are soon removed."""
        deadline = time.monotonic() + ROOM_TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(Fault):
                return self.require_room()
            await asyncio.sleep(TICK_S)
        self.require_room()

    async def run(self, footprint: Footprint, command: Callable[[], Awaitable[Exit]]) -> Exit:
        """Raises `Fault` if the disk was full meanwhile, unless that was this command's doing."""
        self.require_room()
        share = Space(*map(max, self._free.times(0.5), self._margin.times(LOW_MARGINS)))
        account = _Account(footprint, share, self._fallen, saw_low=self._is_within(LOW_MARGINS))
        self._accounts.add(account)
        self._slack = Space(*map(min, self._slack, self._allowance(account)))
        if not self._ticking or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())
        try:
            result = await command()
            self._look()
        finally:
            self._accounts.remove(account)
        if result.limit in BREAKING_LIMITS and result.limit != "disk":
            return result
        # It is measured again so that a quick writer ends the same way as a slow one.
        if self._is_past(account) or await asyncio.to_thread(self._measure_last, account):
            return replace(result, limit="disk")
        if account.saw_full and account.most_written > account.share.size:
            return replace(result, limit="disk")  # It has deleted what it wrote, or holds it where no walk finds it.
        if account.saw_full:
            raise self._shortage()
        return result

    def close(self) -> None:
        if self._ticking:
            self._ticking.cancel()
        self._walker.shutdown(wait=False)

    async def _tick(self) -> None:
        walking: asyncio.Future[None] | None = None
        while self._accounts:
            await asyncio.sleep(TICK_S)
            with suppress(OSError):
                self._look()
            if walking and not walking.done():
                continue
            if due := self._survey():
                loop = asyncio.get_running_loop()
                walking = loop.run_in_executor(self._walker, self._measure_some, due, loop)

    def _look(self) -> None:
        disk = os.statvfs(self._folder)
        # A file system that reports no total has no such bound.
        free = Space(
            disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf, disk.f_favail if disk.f_files else math.inf
        )
        self._margin = Space(*map(min, MARGIN, Space(disk.f_blocks * disk.f_frsize, disk.f_files).times(0.05)))
        self._fallen, self._free = self._fallen.plus(self._free.beyond(free)), free
        if self._is_within(LOW_MARGINS):
            self._slack, full = Space(-1, -1), self._is_within(1)
            for account in self._accounts:
                account.saw_low, account.saw_full = True, account.saw_full or full

    def _survey(self) -> list[_Account]:
        """The commands to measure now."""
        if not self._fallen.beyond(self._fallen_at_survey).exceeds(self._slack):
            return []
        self._fallen_at_survey, self._slack = self._fallen, ENDLESS
        due, now = [], time.monotonic()
        for account in self._accounts:
            if account.stopped:
                continue
            at_most, allowance = account.added.plus(self._fallen.beyond(account.fallen)), self._allowance(account)
            self._slack = Space(*map(min, self._slack, allowance.beyond(at_most)))
            if account.saw_full or at_most.exceeds(allowance):
                self._slack = Space(-1, -1)
                if account.saw_low or now > account.rests_until:
                    due.append(account)
        return due

    def _measure_some(self, due: list[_Account], loop: asyncio.AbstractEventLoop) -> None:
        """The busiest writers first. The rest wait for the next tick, when another may be busier."""
        ranked = []
        for account in due:
            with suppress(OSError):
                processes = account.footprint.processes()
                ranked.append((written_bytes(processes), account, processes))
        ranked.sort(key=lambda row: (-abs(row[0] - row[1].written), row[1].rests_until))
        deadline = time.monotonic() + TICK_S
        for written, account, processes in ranked:
            started, fallen = time.monotonic(), self._fallen
            if started > deadline:
                return
            if account not in self._accounts:
                continue
            try:
                added = self._added(account, processes)
            except (OSError, Fault):
                added, fallen = account.added, account.fallen
            account.added, account.fallen, account.written = added, fallen, written
            account.most_written = max(account.most_written, written)
            account.rests_until = time.monotonic() + REST_PER_WALK * (time.monotonic() - started)
            if account.saw_full or self._is_past(account):
                account.stopped = True
                loop.call_soon_threadsafe(account.footprint.stop, "disk")

    def _measure_last(self, account: _Account) -> bool:
        return self._added(account, []).exceeds(self._allowance(account)) or self._is_past(account)

    def _added(self, account: _Account, processes: list[Path]) -> Space:
        given = account.footprint.given
        return account.footprint.measure(processes, given.plus(self._limit)).beyond(given)

    def _allowance(self, account: _Account) -> Space:
        return Space(*map(min, self._limit, account.share)) if account.saw_low else self._limit

    def _is_past(self, account: _Account) -> bool:
        return account.added.exceeds(self._allowance(account))

    def _is_within(self, margins: int) -> bool:
        return self._margin.times(margins).exceeds(self._free)

    def _shortage(self) -> Fault:
        return Fault("node", f"its disk at {self._folder} ran short of space or inodes; free some, or use a larger one")
