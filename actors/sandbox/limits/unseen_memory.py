"""Shared memory that is in no process's figures: pages that were unmapped again, and files in a socket's queue.

Only a cgroup can count it. The estimate here decides one thing: whether a sandbox under the watchdog answers for a
node that has run out of memory.
"""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from clawtree.actors.sandbox.limits.cgroups import read_counters
from clawtree.actors.sandbox.limits.disk_usage import written_bytes

_SHARED_WITHOUT_A_NAME = re.compile(rb" ...s .* (/dev/zero|/memfd:.*) \(deleted\)$", re.MULTILINE)


class UnseenMemory:
    """The node's growth in shared memory, as far as one sandbox both made that many pages and could hide them."""

    def __init__(self) -> None:
        self.kb = 0
        self._touched_kb = 0

    def note_growth(self, growth_kb: int, processes: list[Path]) -> None:
        """Charge the sandbox for a growth of the node's shared memory, up to what it has touched since the last one."""
        touched_kb = written_bytes(processes) // 1024 + sum(map(_page_faults, processes)) * mmap.PAGESIZE // 1024
        if any(map(_can_hide_memory, processes)):
            self.kb += min(growth_kb, max(0, touched_kb - self._touched_kb))
        self._touched_kb = touched_kb


def _page_faults(process: Path) -> int:
    """Return a process's minor faults, with those of its ended children."""
    with suppress(OSError):
        return sum(map(int, (process / "stat").read_bytes().rpartition(b")")[2].split()[7:9]))
    return 0


def _can_hide_memory(process: Path) -> bool:
    try:
        if _SHARED_WITHOUT_A_NAME.search((process / "maps").read_bytes()):
            return True
        return any(read_counters(process / "fdinfo" / name).get("scm_fds:") for name in os.listdir(process / "fd"))
    except PermissionError:
        return True
    except OSError:
        return False
