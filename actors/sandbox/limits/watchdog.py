"""Memory and process limits where no cgroup can be made, by polling the sandbox's own /proc.

Beside the processes' own pages, it counts open `memfd` files, page tables, sockets, and descriptors past a process's
first 1,024. syscall_filter.py refuses what it cannot count, and unseen_memory.py estimates the rest.

All sandboxes share their owner's cgroup, so an OOM kill there faults every one that is running. Where no memory cgroup
is visible, a kill anywhere on the node does.
"""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clawtree.actors.sandbox.limits.alarms import node_shared_memory_kb
from clawtree.actors.sandbox.limits.cgroups import read_counters
from clawtree.actors.sandbox.limits.disk_usage import memory_device
from clawtree.actors.sandbox.limits.oom import own_kill_counter
from clawtree.actors.sandbox.limits.unseen_memory import UnseenMemory
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Limit

MAX_DESCRIPTORS = 4096
"""The most open files of one process that a poll goes through."""
FREE_DESCRIPTORS = 1024
PIPE_KB = 8
SOCKET_KB = 208
"""What the kernel lets each buffer by default."""


class WatchdogLimiter:
    """The limits of one command, enforced by polling. The command can overshoot between two polls."""

    events: Path | None = None

    def __init__(self, settings: SandboxSettings) -> None:
        self._max_processes = settings.processes
        self._limit_kb = settings.memory_mb << 10
        self._count_kills = own_kill_counter()
        self._kills_at_start = self._count_kills()
        self._lowest_shared_kb = node_shared_memory_kb()
        self._files_kb = 0
        self._unseen = UnseenMemory()
        self._memory_kills = 0

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return list(argv)

    def exceeded(self, init_pid: int) -> Limit | None:
        with suppress(OSError):  # The sandbox has ended.
            processes = processes_of(init_pid)
            if len(processes) >= self._max_processes:
                return "processes"
            statuses = _statuses(processes)
            if sum(status.get("Threads:", 0) for status in statuses.values()) >= self._max_processes:
                return "processes"
            if self._is_past_memory(statuses):
                return "memory"
        return "memory" if self._has_exhausted_node() else None

    def memory_kills(self, init_pid: int) -> int:
        """Kill the largest process for memory, as the kernel would, and the newest ones for their number."""
        statuses: dict[Path, dict[str, int]] = {}
        is_past_memory = False
        with suppress(OSError):
            statuses = _statuses(sorted(processes_of(init_pid), key=lambda process: int(process.name))[1:])
            is_past_memory = self._is_past_memory(statuses)
        threads = 0
        for process, status in statuses.items():
            threads += status.get("Threads:", 0)
            if threads > self._max_processes:
                _kill(process)
        if is_past_memory or self._has_exhausted_node():
            self._memory_kills += 1
            self._kills_at_start = self._count_kills()
            self._unseen = UnseenMemory()
            if statuses:
                _kill(max(statuses, key=_held_kb))
        return self._memory_kills

    def close(self) -> bool:
        return True

    def _has_exhausted_node(self) -> bool:
        """Whether the kernel has killed a process because of this sandbox. Raise `Fault` if it was another's doing."""
        # All sandboxes share their owner's cgroup, and the kernel does not say which of them lost a process.
        if self._count_kills() <= self._kills_at_start:
            return False
        if self._unseen.kb > self._limit_kb:
            return True
        raise Fault("node", "it ran short of memory while this sandbox ran")

    def _is_past_memory(self, statuses: dict[Path, dict[str, int]]) -> bool:
        self._follow_memory_files(list(statuses))
        resident_kb = sum(status.get("RssAnon:", 0) + status.get("RssShmem:", 0) for status in statuses.values())
        allowed_kb = self._limit_kb - _kernel_kb(statuses)
        return resident_kb + self._files_kb > allowed_kb and self._exact_kb(statuses) > allowed_kb

    def _follow_memory_files(self, processes: list[Path]) -> None:
        """Measure the open `memfd` files again, if the node's shared memory has grown. Going through them is slow."""
        shared_kb = node_shared_memory_kb()
        if shared_kb > self._lowest_shared_kb + self._limit_kb // 8:
            self._files_kb = _memory_files_kb(processes)
            self._unseen.note_growth(shared_kb - self._lowest_shared_kb, processes)
            self._lowest_shared_kb = shared_kb
        self._lowest_shared_kb = min(self._lowest_shared_kb, shared_kb)

    def _exact_kb(self, statuses: dict[Path, dict[str, int]]) -> int:
        """Return the memory in use with shared pages counted once, which is slower to read than the resident sizes."""
        self._files_kb = _memory_files_kb(list(statuses))
        mapped_kb = 0
        anonymous_kb = 0
        for process, status in statuses.items():
            pages = read_counters(process / "smaps_rollup")
            mapped_kb += pages.get("Pss:", status.get("RssAnon:", 0))
            anonymous_kb += pages.get("Pss_Anon:", 0)
        return max(mapped_kb, anonymous_kb + self._files_kb)  # A sum would count a mapped memory file twice.


def processes_of(init_pid: int | None) -> list[Path]:
    """Return the sandbox's processes, as folders of its own /proc. Raise `OSError` once it has ended."""
    if not init_pid:
        return []
    return [path for path in Path(f"/proc/{init_pid}/root/proc").iterdir() if path.name.isdecimal()]


def _statuses(processes: list[Path]) -> dict[Path, dict[str, int]]:
    return {process: read_counters(process / "status") for process in processes}


def _held_kb(process: Path) -> int:
    status = read_counters(process / "status")
    return status.get("RssAnon:", 0) + status.get("RssShmem:", 0) + _memory_files_kb([process])


def _kill(process: Path) -> None:
    """Kill a process by its folder in the sandbox's /proc, whose name is not its id on the node."""
    with suppress(FileNotFoundError, ProcessLookupError):
        folder = os.open(process, os.O_RDONLY)
        try:
            signal.pidfd_send_signal(folder, signal.SIGKILL)
        finally:
            os.close(folder)


def _kernel_kb(statuses: dict[Path, dict[str, int]]) -> int:
    """Return what the kernel may hold for the processes: page tables, and buffers for a flood of sockets or pipes."""
    if not statuses:
        return 0
    tables_kb = sum(status.get("VmPTE:", 0) for status in statuses.values())
    descriptors = sum(max(0, status.get("FDSize:", 0) - FREE_DESCRIPTORS) for status in statuses.values())
    sockets = 0
    with suppress(OSError, IndexError):
        sockets = int((next(iter(statuses)) / "net/sockstat").read_bytes().split()[2])
    return tables_kb + descriptors * PIPE_KB + sockets * SOCKET_KB


def _memory_files_kb(processes: list[Path]) -> int:
    """Return the size of the processes' open `memfd_create` files, which is in no process's own figures."""
    blocks = {}
    for process in processes:
        with suppress(OSError), os.scandir(process / "fd") as entries:
            for entry in islice(entries, MAX_DESCRIPTORS):
                with suppress(OSError):
                    status = entry.stat()
                    if status.st_dev == memory_device():
                        blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) // 2
