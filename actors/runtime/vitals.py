"""What the operating system shows of a process that does not answer."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Suspect:
    """The process of an actor that does not answer."""

    pid: int
    with_children: bool
    """Whether its descendants work for it, as vLLM does for an engine. A sandbox's are the agent's own."""


@dataclass(frozen=True)
class Vitals:
    """One reading of a suspect's processes. Two readings show whether they are working or hung."""

    time: float
    cpu_s: float = 0.0
    io_bytes: int = 0
    runnable: frozenset[int] = frozenset()
    """The threads that run, or wait for a core or the disk."""
    stopped: frozenset[tuple[int, float]] = frozenset()
    """The processes that a signal has stopped, each with its CPU seconds."""
    has_ended: bool = False


class Inspector:
    """The watchdog's helper on a node, which reads and kills the processes of a silent actor there."""

    def look(self, suspects: Sequence[Suspect]) -> list[Vitals]:
        return [read_vitals(suspect) for suspect in suspects]

    def kill(self, suspect: Suspect) -> None:
        """Send SIGKILL, the one signal that a frozen process obeys."""
        for process in _processes(suspect):
            with suppress(psutil.Error):
                process.kill()


def read_vitals(suspect: Suspect) -> Vitals:
    cpu_s = 0.0
    io_bytes = 0
    runnable: set[int] = set()
    stopped = set()
    processes = _processes(suspect)
    for process in processes:
        with suppress(psutil.Error):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            if process.status() == psutil.STATUS_STOPPED:
                stopped.add((process.pid, times.user + times.system))
            runnable |= _runnable_threads(process.pid)
            if psutil.LINUX:
                counters = process.io_counters()
                io_bytes += counters.read_chars + counters.write_chars + counters.read_bytes
    return Vitals(time.monotonic(), cpu_s, io_bytes, frozenset(runnable), frozenset(stopped), has_ended=not processes)


def _processes(suspect: Suspect) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(suspect.pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return [process, *process.children(recursive=True)] if suspect.with_children else [process]
    return []


def _runnable_threads(pid: int) -> set[int]:
    threads = set()
    for path in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(OSError, IndexError):
            if path.read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                threads.add(int(path.parent.name))
    return threads
