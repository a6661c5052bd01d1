"""A command's own time. It leaves out waits for a core, so that a busy node does not use up a time limit."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


class CommandClock:
    """The time that one command has run, less the longest wait for a core of any of its live threads.

    The waits of programs that have already ended are still charged. A command that crowds itself out gains nothing:
    it is charged at least the CPU time that it got.
    """

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._waited_s = 0.0

    def read(self, processes: Iterable[Path]) -> float:
        """Return the time so far. `processes` are the command's folders of /proc."""
        cpu_s = 0.0
        for process in processes:
            with suppress(OSError, IndexError):
                ticks = (process / "stat").read_bytes().rpartition(b")")[2].split()[11:15]
                cpu_s += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
                for thread in (process / "task").iterdir():
                    waited_ns = int((thread / "schedstat").read_bytes().split()[1])
                    self._waited_s = max(self._waited_s, waited_ns / 1e9)
        elapsed_s = time.monotonic() - self._started_at
        return min(elapsed_s, max(elapsed_s - self._waited_s, cpu_s))
