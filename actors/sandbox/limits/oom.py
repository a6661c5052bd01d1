"""Out-of-memory (OOM) kills: whose process the kernel killed, and whose limit made it do so.

A kill at a sandbox's own limit is a score of 0. A kill at the limit of the node, or of the job around Clawtree, is a
fault. A kill in any other cgroup is neither.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from clawtree.actors.sandbox.limits.alarms import node_oom_kills
from clawtree.actors.sandbox.limits.cgroups import UNIFIED, cgroups_of, read_counters


def own_kill_counter() -> Callable[[], int]:
    """Return a counter of the OOM kills in this process's memory cgroup, without those in the cgroups below it."""
    own = cgroups_of()
    if "memory" in own:
        return partial(_kills, own["memory"] / "memory.oom_control")
    if UNIFIED in own:
        # Where the controller is off, the nearest cgroup above that has it holds the memory.
        for folder in (own[UNIFIED], *own[UNIFIED].parents):
            if (folder / "memory.events.local").exists():
                return partial(_kills, folder / "memory.events.local")
            if (folder / "cgroup.procs").exists() and not (folder / "cgroup.type").exists():
                return partial(_kills_in_root, folder)
    return node_oom_kills


def _kills(events: Path) -> int:
    return read_counters(events).get("oom_kill", 0)


def _kills_in_root(root: Path) -> int:
    """Return the kills in v2's root cgroup, which keeps no count of its own."""
    return node_oom_kills() - sum(map(_kills, root.glob("*/memory.events")))


class OomNotifications:
    """A subscription that tells whether a v1 memory cgroup ran out at its own limit, which none of its files says.

    The kernel notifies the cgroup that ran out and all below it, parents first. It notifies none when the node does.
    So the cgroup has reached its own limit if it got more notifications than its parent.
    """

    def __init__(self, memory: Path) -> None:
        with ExitStack() as stack:
            self._parent = _subscribe(memory.parent, stack)
            self._own = _subscribe(memory, stack)
            self._subscriptions = stack.pop_all()
        self._surplus = 0

    def reached_own_limit(self) -> bool:
        self._surplus += _take(self._own)
        self._surplus -= _take(self._parent)
        return self._surplus > 0

    def close(self) -> None:
        self._subscriptions.close()


def _subscribe(memory: Path, stack: ExitStack) -> int:
    descriptor = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
    stack.callback(os.close, descriptor)
    with (memory / "memory.oom_control").open("rb") as control:
        (memory / "cgroup.event_control").write_text(f"{descriptor} {control.fileno()}")
    return descriptor


def _take(descriptor: int) -> int:
    with suppress(BlockingIOError):
        return os.eventfd_read(descriptor)
    return 0
