"""The limit on what a command adds to a disk, and who answers for a disk that runs short.

A tick costs one `statvfs`, however many commands run. No command can have added more than the free space has
fallen, so one is measured only when that could have taken it past its limit, and once more when it ends.

For example, A and B may each add 10 GB. While the free space falls by 9 GB, nothing is measured. At 11 GB, both are:
A has added 8 and B 3, so both go on. A is measured again after a further fall of 2 GB, and B after one of 7.

The limit reserves nothing, so many sandboxes or another program can still fill the disk:

- The disk is *low* under 2 GB or 40,000 free inodes, or a fifth of a small disk. A command that has added more than
  that, and more than half of what was free at its start, ends with `disk`. The others go on.
- It is *full* under 512 MB or 10,000, or a twentieth. So ends a command that has written that much in all, wherever
  it now keeps it. Writes may have failed, so every other running command is a `node` fault.

Only these two marks bound what disk_usage.py cannot see, and a Docker `VOLUME`. Quotas and bandwidth are not watched.
"""

import asyncio
import logging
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
"""The free space under which a disk counts as full, since a write may have failed between two ticks."""
LOW_MARGINS = 4
"""The number of margins under which a disk counts as low."""
ROOM_TIMEOUT_S = 10
REST_PER_WALK = 4
"""The rest after a measurement, as a multiple of its time. So one command takes at most a fifth of a core to watch."""
_NO_SLACK = Space(-1, -1)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Footprint:
    """One command on the disk. `measure` and `processes` may block."""

    measure: Callable[[list[Path], Space], Space]
    """Returns the space that the command holds, given its processes and a ceiling at which to stop counting."""
    given: Space
    """What was there before the command."""
    processes: Callable[[], list[Path]]
    stop: Callable[[Limit], None]
    limit_mb: int | None = None
    """The task's own limit, in place of the run's."""


@dataclass(eq=False)
class _Account:
    """What the watch knows of one running command."""

    footprint: Footprint
    limit: Space
    share: Space
    """The most that the command may add before a shortage counts as its doing."""
    fallen: Space
    """How far the free space had fallen in all when `added` was measured."""
    added: Space = field(default_factory=Space)
    written: int = 0
    most_written: int = 0
    rests_until: float = 0.0
    saw_low: bool = False
    saw_full: bool = False
    stopped: bool = False


class DiskWatch:
    """The watch on one disk, which holds every command that runs through it to the limit."""

    def __init__(self, folder: Path, limit_mb: int) -> None:
        self._folder = folder
        self._limit_mb = limit_mb
        self._accounts: set[_Account] = set()
        self._free = Space()
        self._margin = Space()
        self._fallen = Space()
        """The sum of every fall of the free space."""
        self._fallen_at_survey = Space()
        self._slack = Space()
        """How much further it must fall before any command can be due."""
        self._ticking: asyncio.Task[None] | None = None
        self._walker = ThreadPoolExecutor(1)

    def require_room(self) -> None:
        """Raise a `node` fault if the disk is full."""
        self._read_free_space()
        if self._is_within(1):
            raise self._shortage()

    async def wait_for_room(self) -> None:
        """Wait a while for a full disk to have room, since the files of whoever filled it are soon removed."""
        deadline = time.monotonic() + ROOM_TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(Fault):
                return self.require_room()
            await asyncio.sleep(TICK_S)
        self.require_room()

    async def run(self, footprint: Footprint, command: Callable[[], Awaitable[Exit]]) -> Exit:
        """Run a command under the limit. Raise `Fault` if the disk was full meanwhile, unless that was its doing."""
        self.require_room()
        share = self._free.times(0.5).most(self._margin.times(LOW_MARGINS))
        limit_mb = footprint.limit_mb or self._limit_mb
        limit = Space(limit_mb << 20, limit_mb * FILES_PER_MB)
        account = _Account(footprint, limit, share, self._fallen, saw_low=self._is_within(LOW_MARGINS))
        self._accounts.add(account)
        self._slack = self._slack.least(self._allowed(account))
        if not self._ticking or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())
        try:
            result = await command()
            self._read_free_space()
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
                self._read_free_space()
            if walking and not walking.done():
                continue
            if due := self._survey():
                loop = asyncio.get_running_loop()
                walking = loop.run_in_executor(self._walker, self._measure_some, due, loop)

    def _read_free_space(self) -> None:
        """Read the free space, and note on each account if the disk is low or full."""
        disk = os.statvfs(self._folder)
        # A file system that reports no total has no such bound.
        free_bytes = disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf
        free_files = disk.f_favail if disk.f_files else math.inf
        free = Space(free_bytes, free_files)
        total = Space(disk.f_blocks * disk.f_frsize, disk.f_files)
        self._margin = MARGIN.least(total.times(0.05))
        self._fallen = self._fallen.plus(self._free.beyond(free))
        self._free = free
        if self._is_within(LOW_MARGINS):
            self._slack = _NO_SLACK
            full = self._is_within(1)
            for account in self._accounts:
                account.saw_low = True
                account.saw_full = account.saw_full or full

    def _survey(self) -> list[_Account]:
        """Return the commands to measure now, and work out the slack until the next survey."""
        if not self._fallen.beyond(self._fallen_at_survey).exceeds(self._slack):
            return []
        self._fallen_at_survey = self._fallen
        self._slack = ENDLESS
        due = []
        now = time.monotonic()
        for account in self._accounts:
            if account.stopped:
                continue
            at_most = account.added.plus(self._fallen.beyond(account.fallen))
            allowed = self._allowed(account)
            self._slack = self._slack.least(allowed.beyond(at_most))
            if account.saw_full or at_most.exceeds(allowed):
                self._slack = _NO_SLACK
                if account.saw_low or now > account.rests_until:
                    due.append(account)
        return due

    def _measure_some(self, due: list[_Account], loop: asyncio.AbstractEventLoop) -> None:
        """Measure for one tick, busiest writers first. The rest wait for the next tick, when another may be busier."""
        ranked = []
        for account in due:
            with suppress(OSError):
                processes = account.footprint.processes()
                ranked.append((written_bytes(processes), account, processes))
        ranked.sort(key=lambda row: (-abs(row[0] - row[1].written), row[1].rests_until))
        deadline = time.monotonic() + TICK_S
        for written, account, processes in ranked:
            started = time.monotonic()
            fallen = self._fallen
            if started > deadline:
                return
            if account not in self._accounts:
                continue
            with suppress(OSError, Fault):
                account.added = self._added(account, processes)
                account.fallen = fallen
            account.written = written
            account.most_written = max(account.most_written, written)
            account.rests_until = time.monotonic() + REST_PER_WALK * (time.monotonic() - started)
            if account.saw_full or self._is_past(account):
                log.debug(
                    "Stopping a command that added %s to %s, with %s free", account.added, self._folder, self._free
                )
                account.stopped = True
                loop.call_soon_threadsafe(account.footprint.stop, "disk")

    def _measure_last(self, account: _Account) -> bool:
        """Measure a command that has ended, and return whether it is past its limit."""
        return self._added(account, []).exceeds(self._allowed(account)) or self._is_past(account)

    def _added(self, account: _Account, processes: list[Path]) -> Space:
        given = account.footprint.given
        return account.footprint.measure(processes, given.plus(account.limit)).beyond(given)

    def _allowed(self, account: _Account) -> Space:
        """Return what a command may add: the limit, and on a low disk no more than its share."""
        if account.saw_low:
            return account.limit.least(account.share)
        return account.limit

    def _is_past(self, account: _Account) -> bool:
        return account.added.exceeds(self._allowed(account))

    def _is_within(self, margins: int) -> bool:
        """Whether less than this many margins are free."""
        return self._margin.times(margins).exceeds(self._free)

    def _shortage(self) -> Fault:
        return Fault("node", f"its disk at {self._folder} ran short of space or inodes; free some, or use a larger one")
