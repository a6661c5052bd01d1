"""A container's limits, read from the cgroups that Docker made for it."""

import os
import socket
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from clawtree.actors.sandbox.docker.daemon import Daemon
from clawtree.actors.sandbox.limits.cgroups import cgroups_of
from clawtree.actors.sandbox.limits.limiter import cgroup_limit_reached, cgroup_memory_kills
from clawtree.actors.sandbox.limits.oom import OomNotifications
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Limit

DYING_S = 5
"""How long a cgroup may still be readable after its process 1 was killed."""


class CgroupMeter:
    """The `Meter` of one container. Its cgroups come from within, since the engine's may be out of sight."""

    def __init__(self, daemon: Daemon, name: str, max_processes: int, lives_on: bool) -> None:
        """`lives_on` says that a process which is killed or refused at a limit ends no command."""
        self._daemon = daemon
        self._name = name
        self._max_processes = max_processes
        self._lives_on = lives_on
        self._memory: Path | None = None
        self._pids: Path | None = None
        self._notifications: OomNotifications | None = None
        self._oom_kills = 0
        self._read_at = time.time()

    async def open(self, container: LiveContainer, stack: ExitStack) -> None:
        """Find the cgroups, which can be read until `stack` closes."""
        controllers = [""] if self._daemon.unified_cgroups else ["memory", "pids"]
        _, descriptors = await container.ask("open_folders", paths=[f"/sys/fs/cgroup/{name}" for name in controllers])
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        self._memory = Path(f"/proc/self/fd/{descriptors[0]}")
        self._pids = Path(f"/proc/self/fd/{descriptors[-1]}")
        stack.callback(self._forget)
        if not (self._pids / "pids.events").exists():
            raise Fault("sandbox", "its container's cgroups cannot be read")
        self._notifications = _v1_notifications(container.channel)
        if self._notifications:
            stack.callback(self._notifications.close)

    def processes(self) -> list[Path]:
        cgroup = self._pids
        with suppress(OSError):
            members = (cgroup / "cgroup.procs").read_text().split() if cgroup else []
            return [Path("/proc", pid) for pid in members]
        return []

    def exceeded(self) -> Limit | None:
        self.oom_kills()
        with suppress(KeyError, OSError):  # The container has ended, as its channel is about to show.
            if self._memory and self._pids and not self._lives_on:
                return cgroup_limit_reached(self._memory, self._pids, self._max_processes, self._notifications)
        return None

    def oom_kills(self) -> int:
        with suppress(KeyError, OSError):
            if self._memory:
                self._oom_kills = cgroup_memory_kills(self._memory, self._daemon.unified_cgroups, self._notifications)
                self._read_at = time.time()
        return self._oom_kills

    async def died_of_memory(self) -> bool:
        return await self._daemon.call(self._daemon.ran_out_of_memory, self._name, self._read_at - DYING_S)

    def _forget(self) -> None:
        self._memory = None
        self._pids = None


def _v1_notifications(channel: socket.socket) -> OomNotifications | None:
    """Subscribe to the OOM notifications of the container at the channel's other end.

    There are none under cgroup v2, or where its cgroups are out of sight, as from inside another container.
    """
    pid, _, _ = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    with suppress(OSError, KeyError):
        return OomNotifications(cgroups_of(pid)["memory"])
    return None
