"""Memory and process limits: by cgroup where one can be made, and by a watchdog elsewhere."""

import functools
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clawtree.actors.sandbox.alarms import memory_kills
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.temp_folders import orphans, owner_prefix
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Limit

_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit 125; shift; done; shift; exec "$@"'


class Limiter(Protocol):
    events: Path | None
    """A file that the kernel flags when it refuses a process."""

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """The command that runs `argv` under the limits."""

    def exceeded(self, init_pid: int) -> Limit | None:
        """Raises `Fault` when it was the node, not the sandbox, that ran short of memory."""

    def close(self) -> bool:
        """False while processes of the sandbox are still ending."""


@dataclass(frozen=True)
class CgroupParents:
    memory: Path
    pids: Path
    """Under cgroup v2 the two are one folder."""
    cpu: Path | None = None
    """Under v1. In a cgroup of its own, a sandbox with many busy processes weighs no more than one with few."""

    @property
    def folders(self) -> set[Path]:
        return {folder for folder in (self.memory, self.pids, self.cpu) if folder}


class CgroupLimiter:
    def __init__(self, parents: CgroupParents, settings: SandboxSettings) -> None:
        name = owner_prefix() + secrets.token_hex(4)
        self._memory, self._pids = parents.memory / name, parents.pids / name
        self._folders = {parent / name for parent in parents.folders}
        self.events: Path | None = self._pids / "pids.events"
        unified = self._memory == self._pids
        self._max_processes = settings.processes
        limit = str(settings.memory_mb << 20)
        try:
            for folder in self._folders:
                folder.mkdir()
            (self._pids / "pids.max").write_text(str(settings.processes))
            (self._memory / ("memory.max" if unified else "memory.limit_in_bytes")).write_text(limit)
            swap = self._memory / ("memory.swap.max" if unified else "memory.swappiness")
            if swap.exists():
                swap.write_text("0")
            if parents.cpu:  # Ray's actors are nice, and busy sandboxes must not starve those that serve them.
                (parents.cpu / name / "cpu.shares").write_text(str(round(1024 / 1.25 ** os.nice(0))))
        except OSError:
            self.close()
            raise

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", _JOIN, "join", *map(str, self._folders), "--", *argv]

    def exceeded(self, init_pid: int) -> Limit | None:
        return cgroup_limit_reached(self._memory, self._pids, self._max_processes)

    def close(self) -> bool:
        for folder in list(self._folders):
            with suppress(OSError):
                folder.rmdir()
                self._folders.remove(folder)
        return not self._folders


def cgroup_limit_reached(memory: Path, pids: Path, max_processes: int) -> Limit | None:
    """Raises `Fault` when it was the node, not the sandbox, that ran short."""
    if _counters(pids / "pids.events")["max"]:
        peak = pids / "pids.peak"  # The count also rises when a cgroup above this one is full.
        if peak.exists() and int(peak.read_text()) < max_processes:
            raise Fault("node", "it has no room for more processes")
        return "processes"
    unified = memory == pids
    events = _counters(memory / ("memory.events" if unified else "memory.oom_control"))
    if not events["oom_kill"]:
        return None
    if events["oom"] if unified else _reached_v1_limit(memory):
        return "memory"
    raise Fault("node", "it ran short of memory, and the kernel killed a sandbox's process")


def _reached_v1_limit(memory: Path) -> bool:
    peak, limit = (int((memory / f"memory.{name}_in_bytes").read_text()) for name in ("max_usage", "limit"))
    return peak >= 0.95 * limit


class WatchdogLimiter:
    """Reads the sandbox's own /proc, so a sandbox can overshoot between two looks."""

    events: Path | None = None

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._node_kills = memory_kills()

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return list(argv)

    def exceeded(self, init_pid: int) -> Limit | None:
        try:
            processes = processes_of(init_pid)
        except OSError:
            if memory_kills() != self._node_kills:
                raise Fault("node", "it ran short of memory while this sandbox ran") from None
            return None
        if len(processes) >= self._settings.processes:
            return "processes"
        statuses = [_counters(process / "status") for process in processes]
        if sum(status.get("Threads:", 0) for status in statuses) >= self._settings.processes:
            return "processes"
        limit_kb = self._settings.memory_mb << 10
        if sum(status.get("RssAnon:", 0) + status.get("RssShmem:", 0) for status in statuses) <= limit_kb:
            return None
        # Forked processes count their shared pages many times over. The exact figure is slower to read.
        exact = (_counters(process / "smaps_rollup") for process in processes)
        used = sum(pages.get("Pss:", status.get("RssAnon:", 0)) for pages, status in zip(exact, statuses, strict=True))
        return "memory" if used > limit_kb else None

    def close(self) -> bool:
        return True


def processes_of(init_pid: int | None) -> list[Path]:
    """Their folders in the sandbox's own /proc. Raises `OSError` once it has ended."""
    folders = Path(f"/proc/{init_pid}/root/proc").iterdir() if init_pid else ()
    return [path for path in folders if path.name.isdecimal()]


def _counters(path: Path) -> dict[str, int]:
    """The `name number` lines of a kernel file; nothing if its process is gone."""
    try:
        lines = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}


@functools.cache
def writable_cgroups() -> CgroupParents | None:
    """Where this process can make cgroups and move children into them, as found by trying."""
    own: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path("/sys/fs/cgroup", controllers, path.lstrip("/")))
    candidates = []
    if {"memory", "pids"} <= own.keys():
        candidates += [CgroupParents(own["memory"], own["pids"], cpu) for cpu in (own.get("cpu"), None)]
    if "" in own:  # Under v2 a cgroup with processes has no limited children, so a sibling is tried too.
        folders = [folder for folder in (own[""], own[""].parent) if (folder / "cgroup.controllers").exists()]
        candidates += [CgroupParents(folder, folder) for folder in folders]
    for parents in candidates:
        try:
            trial = CgroupLimiter(parents, SandboxSettings())
        except OSError:
            continue
        joined = subprocess.run(trial.wrap(["true"]), stderr=subprocess.DEVNULL, check=False).returncode == 0
        trial.close()
        if joined:
            for orphan in {path for parent in parents.folders for path in orphans(parent)}:
                _remove_orphan(orphan)
            return parents
    return None


def _remove_orphan(cgroup: Path) -> None:
    """It still holds a process if its owner was killed just as the sandbox started."""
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
    limits = [("RLIMIT_FSIZE", settings.file_mb << 20), ("RLIMIT_CORE", 0)]
    # From Linux 5.14 this count is per user namespace. It holds a fork bomb until the watchdog looks.
    release = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2] if part.isdecimal())
    if own_user_namespace and release >= (5, 14):
        limits.append(("RLIMIT_NPROC", 2 * settings.processes))
    return limits
