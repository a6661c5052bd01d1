"""Telling sandboxes when to look at their limits, so that a quiet one costs next to nothing.

An alarm is only a hint: each sandbox also looks unprompted, and once more when it ends.
"""

import asyncio
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

TICK_S = 0.1
QUIET_LOOK_S = 20.0
"""Between unprompted looks at a cgroup, whose limits the kernel holds meanwhile."""
WATCHDOG_LOOKS_PER_S = 100
"""Over all sandboxes, while the node is calm."""
ALARMING_RISE = {"memory_kb": 256 << 10, "threads": 128}


class CgroupAlarms:
    """The kernel flags a `pids.events` that has changed, and counts all kills for memory in one place."""

    look_every_s = QUIET_LOOK_S

    def __init__(self) -> None:
        self._ticker = _Ticker(self._tick)
        self._flags = select.epoll()
        self._by_descriptor: dict[int, asyncio.Event] = {}
        self._kills = node_oom_kills()

    @contextmanager
    def listening(self, alarm: asyncio.Event, events: Path | None) -> Iterator[None]:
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
        before, self._kills = self._kills, node_oom_kills()
        if self._kills != before:
            self._ticker.wake_all()


class WatchdogAlarms:
    """Many sandboxes are looked at less often, but all at once when the node's memory or threads rise quickly."""

    def __init__(self) -> None:
        self._ticker = _Ticker(self._tick)
        self._lowest = _node_use()

    @property
    def look_every_s(self) -> float:
        return max(TICK_S, len(self._ticker.alarms) / WATCHDOG_LOOKS_PER_S)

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
    """Ticks while any alarm is included."""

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
    """The processes that the kernel has killed for memory, on the whole node and at any cgroup's limit."""
    return _number("/proc/vmstat", b"oom_kill")


def node_shared_memory_kb() -> int:
    return _number("/proc/meminfo", b"Shmem:")


def _node_use() -> dict[str, int]:
    threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    return {"memory_kb": -_number("/proc/meminfo", b"MemAvailable:"), "threads": threads}


def _number(path: str, name: bytes) -> int:
    """0 where the kernel has no such line."""
    try:
        with open(path, "rb") as file:
            return int(file.read().partition(b"\n" + name + b" ")[2].split(maxsplit=1)[0])
    except (OSError, IndexError):
        return 0
