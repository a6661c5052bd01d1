"""Telling sandboxes when to check their limits, so that a quiet one costs next to nothing.

An alarm is only a hint: each sandbox also polls by itself, and checks once more when it ends.
"""

import asyncio
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

TICK_S = 0.1
QUIET_POLL_S = 20.0
"""The time between two polls of a cgroup, whose limits the kernel holds meanwhile."""
WATCHDOG_POLLS_PER_S = 100
"""The watchdog's polls of all sandboxes together, while the node is calm."""
ALARMING_RISE = {"memory_kb": 256 << 10, "threads": 128}


class CgroupAlarms:
    """The alarms of sandboxes in cgroups. They ring when the kernel refuses a process, or kills one for memory.

    The kernel flags a `pids.events` that has changed, and counts all kills for memory in one place.
    """

    poll_every_s = QUIET_POLL_S

    def __init__(self) -> None:
        self._ticker = _Ticker(self._tick)
        self._flags = select.epoll()
        self._by_descriptor: dict[int, asyncio.Event] = {}
        self._kills = node_oom_kills()

    @contextmanager
    def listening(self, alarm: asyncio.Event, events: Path | None) -> Iterator[None]:
        """Set `alarm` within this block whenever the sandbox may have passed a limit. `events` is its `pids.events`."""
        with self._ticker.including(alarm), ExitStack() as stack:
            if events:
                with suppress(OSError):
                    descriptor = stack.enter_context(events.open("rb", buffering=0)).fileno()
                    self._flags.register(descriptor, select.EPOLLPRI | select.EPOLLET)
                    stack.callback(self._flags.unregister, descriptor)
                    self._by_descriptor[descriptor] = alarm
                    stack.callback(self._by_descriptor.pop, descriptor)
            yield

    def _tick(self) -> None:
        for descriptor, _ in self._flags.poll(0):
            self._by_descriptor[descriptor].set()
        kills = node_oom_kills()
        if kills != self._kills:
            self._kills = kills
            self._ticker.wake_all()


class WatchdogAlarms:
    """The alarms of sandboxes under the watchdog. They all ring when the node's memory or threads rise quickly.

    Otherwise each sandbox is polled every tick, or less often where there are many.
    """

    def __init__(self) -> None:
        self._ticker = _Ticker(self._tick)
        self._lowest = _node_use()

    @property
    def poll_every_s(self) -> float:
        return max(TICK_S, len(self._ticker.alarms) / WATCHDOG_POLLS_PER_S)

    @contextmanager
    def listening(self, alarm: asyncio.Event, events: Path | None) -> Iterator[None]:
        with self._ticker.including(alarm):
            yield

    def _tick(self) -> None:
        use = _node_use()
        if any(use[name] - self._lowest[name] > rise for name, rise in ALARMING_RISE.items()):
            self._lowest = use
            self._ticker.wake_all()
        self._lowest = {name: min(use[name], lowest) for name, lowest in self._lowest.items()}


class _Ticker:
    """A timer that calls a function every tick, while any alarm is included."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self.alarms: set[asyncio.Event] = set()
        self._tick = tick
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def including(self, alarm: asyncio.Event) -> Iterator[None]:
        if not self.alarms:
            self._schedule()
        self.alarms.add(alarm)
        try:
            yield
        finally:
            self.alarms.remove(alarm)
            if not self.alarms and self._timer:
                self._timer.cancel()

    def wake_all(self) -> None:
        for alarm in self.alarms:
            alarm.set()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._fire)

    def _fire(self) -> None:
        self._schedule()
        with suppress(OSError):
            self._tick()


def node_oom_kills() -> int:
    """Return how many processes the kernel has killed for memory, on the whole node and at any cgroup's limit."""
    return _number("/proc/vmstat", b"oom_kill")


def node_shared_memory_kb() -> int:
    return _number("/proc/meminfo", b"Shmem:")


def _node_use() -> dict[str, int]:
    threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    return {"memory_kb": -_number("/proc/meminfo", b"MemAvailable:"), "threads": threads}


def _number(path: str, name: bytes) -> int:
    """Return the number after a name in a kernel file, or 0 if it has no such line."""
    try:
        with open(path, "rb") as file:
            return int(file.read().partition(b"\n" + name + b" ")[2].split(maxsplit=1)[0])
    except (OSError, IndexError):
        return 0
