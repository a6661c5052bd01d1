"""Measuring one command with all its descendants: CPU time, memory, processes, and the silences in its log."""

import ctypes
import os
import platform
import re
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import psutil

POLL_S = 0.05
SCAN_EVERY_S = 5.0
_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_SOFTWARE_EVENT = 1
_TASK_CLOCK = 1
_DISABLED = 1 << 0
_INHERIT = 1 << 1
_EXCLUDE_KERNEL = 1 << 5
"""An ordinary user must set this. The task clock counts the kernel's time regardless."""
_ENABLE_ON_EXEC = 1 << 12


class ChildrenClock:
    """The CPU time of the programs that this thread starts from now on, and of all their descendants.

    `getrusage` would miss Ray's workers, since the raylet does not wait for its children.
    """

    def __init__(self) -> None:
        flags = _DISABLED | _INHERIT | _EXCLUDE_KERNEL | _ENABLE_ON_EXEC
        attributes = struct.pack("IIQ24xQ16x", _SOFTWARE_EVENT, 64, _TASK_CLOCK, flags)
        libc = ctypes.CDLL(None, use_errno=True)
        self._counter = libc.syscall(_PERF_EVENT_OPEN[platform.machine()], attributes, 0, -1, -1, 0)
        if self._counter < 0:
            raise OSError(ctypes.get_errno(), "perf_event_open failed; set kernel.perf_event_paranoid to 2 or less")

    def seconds(self) -> float:
        return struct.unpack("Q", os.read(self._counter, 8))[0] / 1e9

    def close(self) -> None:
        os.close(self._counter)


@dataclass
class Cost:
    """What a command used until it reached its goal."""

    cpu_s: float = 0.0
    wall_s: float = 0.0
    memory_mb: float = 0.0
    """The peak of the summed proportional set sizes."""
    processes: int = 0
    """The most that ran at once, sandboxes aside."""
    longest_silence_s: float = 0.0
    parts: dict[str, dict[str, float]] = field(default_factory=dict)
    """The CPU seconds and memory of each kind of process that lived for a second, as last seen."""


class _Processes:
    """The last readings of a command's processes."""

    def __init__(self, pid: int) -> None:
        self.peak_mb = 0.0
        self.most = 0
        self._root = psutil.Process(pid)
        self._readings: dict[int, tuple[str, float, float]] = {}

    def scan(self) -> None:
        readings = {}
        with suppress(psutil.Error):
            for process in [self._root, *self._root.children(recursive=True)]:
                with suppress(psutil.Error):
                    role = "driver" if process == self._root else _role(process)
                    times = process.cpu_times()
                    readings[process.pid] = role, times.user + times.system, process.memory_full_info().pss / 2**20
        self._readings |= readings
        self.peak_mb = max(self.peak_mb, sum(memory_mb for _, _, memory_mb in readings.values()))
        self.most = max(self.most, sum(role != "sandboxes" for role, _, _ in readings.values()))

    def parts(self) -> dict[str, dict[str, float]]:
        counts = Counter[str]()
        cpu_s = Counter[str]()
        memory_mb = Counter[str]()
        for role, seconds, megabytes in self._readings.values():
            counts[role] += 1
            cpu_s[role] += seconds
            memory_mb[role] += megabytes
        return {
            role: {"processes": counts[role], "cpu_s": round(seconds, 1), "memory_mb": round(memory_mb[role])}
            for role, seconds in cpu_s.most_common()
        }


def _role(process: psutil.Process) -> str:
    title = " ".join(process.cmdline())
    if found := re.match(r"ray(?:::|-)([A-Za-z]+(?:-[A-Za-z]+)*)", title):
        return found[1]
    if found := re.search(r"/ray/\S*?(\w+)(?:\.py)?(?: |$)", title):
        return found[1]
    return "fork servers" if "fork" in title or "multiprocessing" in title else "sandboxes"


def measure(command: Sequence[str], folder: Path, env: Mapping[str, str], reached: Callable[[], bool]) -> Cost:
    """Run a command to its end. Return what it had used when `reached` first held, or else by that end."""
    clock = ChildrenClock()
    started = time.monotonic()
    lines: list[tuple[float, str]] = []
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:

        def read_log() -> None:
            for line in process.stderr or ():
                lines.append((time.monotonic() - started, line.rstrip()))
                print(f"{lines[-1][0]:5.1f} {line}", end="", file=sys.stderr)

        reader = threading.Thread(target=read_log)
        reader.start()
        processes = _Processes(process.pid)
        scanned = started
        while process.poll() is None and not reached():
            if time.monotonic() > scanned + SCAN_EVERY_S:
                processes.scan()
                scanned = time.monotonic()
            time.sleep(POLL_S)
        cpu_s = clock.seconds()
        wall_s = time.monotonic() - started
        processes.scan()
        reader.join()
    clock.close()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}")
    moments = [0.0, *(at for at, _ in lines if at < wall_s), wall_s]
    return Cost(
        cpu_s=round(cpu_s, 2),
        wall_s=round(wall_s, 2),
        memory_mb=round(processes.peak_mb),
        processes=processes.most,
        longest_silence_s=round(max(later - earlier for earlier, later in pairwise(moments)), 1),
        parts=processes.parts(),
    )
