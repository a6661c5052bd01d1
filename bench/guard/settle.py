"""A program that runs in a container, on its own, and ends once the container's start-up has come to rest.

Harbor takes seconds between a container's start and its agent's, and tasks without a health check count on that. A
fixed pause would be too short on a busy node and wasted on most tasks, so this watches the processes instead.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

QUIET_S = 1.0
"""How long no process may have worked, or the network carried much."""
LONGEST_S = 60.0
LONGEST_SLEEP_S = 5.0
"""How long a start-up script's `sleep` is waited for."""
_POLL_S = 0.05
_QUIET_TICKS = 3
_QUIET_BYTES = 4096
_KEEP_ALIVE = (["sleep", "infinity"], ["sh", "-c", "sleep infinity"], ["tail", "-f", "/dev/null"])


class Process(NamedTuple):
    words: "list[str]"
    state: str
    ticks: int


def main() -> None:
    started = time.monotonic()
    quiet_since = started
    ticks_then = 0
    bytes_then = 0
    busy_polls = 0
    while (processes := _processes()) and time.monotonic() < started + LONGEST_S:
        now = time.monotonic()
        ticks = sum(process.ticks for process in processes)
        received = _received_bytes()
        # A process that waits for a core uses no time. One that is seen to run just once may only be polling.
        busy_polls = busy_polls + 1 if any(process.state in "RD" for process in processes) else 0
        is_paused = now < started + LONGEST_SLEEP_S and any(process.words[:1] == ["sleep"] for process in processes)
        has_worked = abs(ticks - ticks_then) > _QUIET_TICKS or received - bytes_then > _QUIET_BYTES
        if busy_polls > 1 or is_paused or has_worked:
            quiet_since = now
            ticks_then = ticks
            bytes_then = received
        elif now > quiet_since + QUIET_S:
            return
        time.sleep(_POLL_S)


def _processes() -> "list[Process]":
    """Return the task's own processes, less those that only keep the container alive."""
    found = []
    for name in os.listdir("/proc"):
        if name.isdecimal() and int(name) not in (1, os.getpid(), os.getppid()):
            with suppress(OSError):
                words = os.fsdecode(Path(f"/proc/{name}/cmdline").read_bytes()).split("\0")[:-1]
                fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
                state = fields[0].decode()
                if state != "Z" and words not in _KEEP_ALIVE:
                    found.append(Process(words, state, sum(map(int, fields[11:15]))))
    return found


def _received_bytes() -> int:
    interfaces = (line.split(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    return sum(int(counts.split()[0]) for name, counts in interfaces if name.strip() != "lo")


if __name__ == "__main__":
    main()
