"""Memory and process limits by cgroup, v1 or v2. Where none can be made, watchdog.py takes their place."""

import functools
import os
import secrets
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clawtree.actors.runtime.temp_folders import orphans, owner_prefix
from clawtree.actors.sandbox.limits.cgroups import cgroups_of, read_counters
from clawtree.actors.sandbox.limits.delegation import DEFAULT_WEIGHT, attach_command, delegated_cgroup
from clawtree.actors.sandbox.limits.oom import OomNotifications
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Limit

JOIN_TIMEOUT_S = 120
_DEFAULT_V1_SHARES = 1024
_CPU_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000


class Limiter(Protocol):
    """What holds one command to its limits on memory and processes."""

    events: Path | None
    """A file that the kernel flags when it refuses a process."""

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` under the limits."""

    def exceeded(self, init_pid: int) -> Limit | None:
        """Return the limit that the command has passed, if any. Raise `Fault` if it was the node that ran short."""

    def memory_kills(self, init_pid: int) -> int:
        """Hold a live container to its limits, and return how many of its processes were killed for memory so far.

        Raise `Fault` if it was the node that ran short.
        """

    def close(self) -> bool:
        """Release the limiter. Return `False` while processes of the sandbox are still ending."""


@dataclass(frozen=True)
class CgroupParents:
    """The folders that hold the sandboxes' cgroups. Under cgroup v2 they are all one."""

    memory: Path
    pids: Path
    cpu: Path | None = None
    """The folder of the cpu controller, under which a sandbox gets one share however many processes it runs."""
    user_unit: str | None = None
    """The unit of the user's systemd that they belong to, if only systemd may move a process there."""

    @property
    def unified(self) -> bool:
        return self.memory == self.pids

    @property
    def folders(self) -> set[Path]:
        return {folder for folder in (self.memory, self.pids, self.cpu) if folder}


class CgroupLimiter:
    """A new cgroup for one command, in which the kernel enforces the limits."""

    def __init__(self, parents: CgroupParents, settings: SandboxSettings) -> None:
        self._name = owner_prefix() + secrets.token_hex(4)
        self._memory = parents.memory / self._name
        self._pids = parents.pids / self._name
        self._folders = {parent / self._name for parent in parents.folders}
        self._user_unit = parents.user_unit
        self._max_processes = settings.processes
        self._notifications: OomNotifications | None = None
        self.events: Path | None = self._pids / "pids.events"
        try:
            for folder in self._folders:
                folder.mkdir()
            (self._pids / "pids.max").write_text(str(settings.processes))
            self._limit_memory(settings.memory_mb << 20, parents.unified)
            if parents.cpu:
                _weigh_as_this_process(parents.cpu / self._name, parents.unified)
                if settings.cpus:
                    _limit_cores(parents.cpu / self._name, parents.unified, settings.cpus)
        except OSError:
            self.close()
            raise

    def wrap(self, argv: Sequence[str]) -> list[str]:
        if self._user_unit:
            joins = [f"{shlex.join(attach_command(self._user_unit, self._name))} $$"]
        else:
            joins = [f"echo 0 > {shlex.quote(str(folder))}/cgroup.procs" for folder in self._folders]
        return ["/bin/sh", "-c", " && ".join([*joins, 'exec "$@"']), "join", *argv]

    def exceeded(self, init_pid: int) -> Limit | None:
        return cgroup_limit_reached(self._memory, self._pids, self._max_processes, self._notifications)

    def memory_kills(self, init_pid: int) -> int:
        return cgroup_memory_kills(self._memory, self._memory == self._pids, self._notifications)

    def close(self) -> bool:
        if self._notifications:
            self._notifications.close()
        for folder in list(self._folders):
            with suppress(OSError):
                folder.rmdir()
                self._folders.remove(folder)
        return not self._folders

    def _limit_memory(self, limit: int, unified: bool) -> None:
        if unified:
            (self._memory / "memory.max").write_text(str(limit))
            swap = self._memory / "memory.swap.max"
        else:
            (self._memory / "memory.limit_in_bytes").write_text(str(limit))
            swap = self._memory / "memory.swappiness"
            self._notifications = OomNotifications(self._memory)
        if swap.exists():
            swap.write_text("0")


def _weigh_as_this_process(cpu: Path, unified: bool) -> None:
    """Give a cgroup this process's CPU weight. Ray's actors are nice, and busy sandboxes must not starve them."""
    share = 1.25 ** -os.nice(0)
    if unified:
        (cpu / "cpu.weight").write_text(str(round(DEFAULT_WEIGHT * share)))
    else:
        (cpu / "cpu.shares").write_text(str(round(_DEFAULT_V1_SHARES * share)))


def _limit_cores(cpu: Path, unified: bool, cores: float) -> None:
    quota_us = max(_LEAST_QUOTA_US, round(cores * _CPU_PERIOD_US))
    with suppress(OSError):  # The kernel has no quotas, or a cgroup above has a lower one. Affinity still holds.
        if unified:
            (cpu / "cpu.max").write_text(f"{quota_us} {_CPU_PERIOD_US}")
        else:
            (cpu / "cpu.cfs_quota_us").write_text(str(quota_us))


def cgroup_limit_reached(
    memory: Path, pids: Path, max_processes: int, notifications: OomNotifications | None
) -> Limit | None:
    """Return the limit that a cgroup has reached, if any. Raise `Fault` if it was the node that ran short."""
    if read_counters(pids / "pids.events")["max"]:
        peak = pids / "pids.peak"  # The count also rises when a cgroup above this one is full.
        if peak.exists() and int(peak.read_text()) < max_processes:
            raise Fault("node", "it has no room for more processes")
        return "processes"
    return "memory" if cgroup_memory_kills(memory, memory == pids, notifications) else None


def cgroup_memory_kills(memory: Path, unified: bool, notifications: OomNotifications | None) -> int:
    """Return how many processes a cgroup has lost at its memory limit. Raise `Fault` if the node ran short."""
    events_file = "memory.events" if unified else "memory.oom_control"
    events = read_counters(memory / events_file)
    if not events["oom_kill"]:
        return 0
    at_own_limit = events["oom"] if unified else _reached_v1_limit(memory, notifications)
    if at_own_limit:
        return events["oom_kill"]
    raise Fault("node", "it ran short of memory, and the kernel killed a sandbox's process")


def _reached_v1_limit(memory: Path, notifications: OomNotifications | None) -> bool:
    if notifications:
        return notifications.reached_own_limit()
    # A container's cgroup may be out of reach. The peak is a worse sign, since cached files raise it too.
    peak = int((memory / "memory.max_usage_in_bytes").read_text())
    return peak >= 0.95 * int((memory / "memory.limit_in_bytes").read_text())


@functools.cache
def writable_cgroups() -> CgroupParents | None:
    """Return where this process can make cgroups and move children into them, as found by trying.

    It also removes the cgroups that a killed owner left there.
    """
    for parents in _candidates():
        if _can_join(parents):
            for orphan in {path for parent in parents.folders for path in orphans(parent)}:
                _remove_orphan(orphan)
            return parents
    return None


def _candidates() -> Iterator[CgroupParents]:
    own = cgroups_of()
    if {"memory", "pids"} <= own.keys():
        for cpu in (own.get("cpu"), None):
            yield CgroupParents(own["memory"], own["pids"], cpu)
    elif delegation := delegated_cgroup():
        for cpu in (delegation.folder, None):
            yield CgroupParents(delegation.folder, delegation.folder, cpu, delegation.user_unit)


def _can_join(parents: CgroupParents) -> bool:
    try:
        trial = CgroupLimiter(parents, SandboxSettings())
    except OSError:
        return False
    try:
        subprocess.run(trial.wrap(["true"]), env={}, stderr=subprocess.DEVNULL, timeout=JOIN_TIMEOUT_S, check=True)
    except subprocess.SubprocessError:
        return False
    finally:
        trial.close()
    return True


def _remove_orphan(cgroup: Path) -> None:
    """Remove a dead owner's cgroup. It still holds a process if its owner was killed just as the sandbox started."""
    with suppress(OSError):
        for _ in range(50):
            members = [int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()]
            if not members:
                break
            for pid in filter(None, members):  # One of another namespace is listed as 0.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        cgroup.rmdir()


def resource_limits(settings: SandboxSettings, own_user_namespace: bool) -> list[tuple[str, int]]:
    """Return a command's limits for `setrlimit`, by their names in the `resource` module."""
    limits = [("RLIMIT_FSIZE", settings.file_mb << 20), ("RLIMIT_CORE", 0)]
    if own_user_namespace and counts_by_namespace():
        limits.append(("RLIMIT_NPROC", 2 * settings.processes))  # It holds a fork bomb until the watchdog polls.
    return limits


def counts_by_namespace() -> bool:
    """Whether the kernel counts a user's processes in each user namespace, as from Linux 5.14, and not on the node."""
    release = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2] if part.isdecimal())
    return release >= (5, 14)
