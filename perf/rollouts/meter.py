"""What this process and its descendants use, read from the kernel and not from Clawtree's own counts."""

import os
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from clawtree.actors.sandbox.limits.limiter import writable_cgroups
from perf.rollouts.workload import CLIENT

SCAN_EVERY_S = 5
_ACTORS = ("Sandbox", "Harness", "RolloutWorker", "Buffer", "LogWriter", "Engine")
_KERNEL_THREAD = 0x200000
_KERNEL_MEMORY = ("Slab:", "KernelStack:", "PageTables:", "Percpu:")

Amounts = defaultdict[str, float]


class Process(NamedTuple):
    """One process, as /proc describes it."""

    pid: int
    started: int
    name: str
    parent: int
    kernel: bool
    cpu_s: float
    """The CPU time, with that of the children which it has waited for, so short-lived processes count."""


class ResourceMeter:
    """The meter of CPU time and memory, its own left out. Inside `with`, a thread also counts the live clients."""

    def __init__(self) -> None:
        self.peak_clients = 0
        self.peak_memory = Amounts(float)
        self._ours: dict[tuple[int, int], Process] = {}
        """The descendants of this process. An orphan stays one of them."""
        self._roles: dict[int, str] = {}
        self._kernel: dict[tuple[int, int], Process] = {}
        """The kernel's threads, which tear sandboxes down. One that has ended keeps its last reading."""
        self._own_cpu_s = 0.0
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        self._stop.clear()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def record_roles(self) -> None:
        """Record the role of each process. Call it while no sandbox runs."""
        self._roles = {process.pid: _role(process) for process in self._scan()}

    def cpu_s(self) -> Amounts:
        """Return the CPU time so far, by part. A `Sandbox` actor's children are the sandboxes."""
        used = Amounts(float)
        began = time.thread_time()
        for process in self._scan():
            role = self._roles.get(process.pid, "Ray")
            inside = _children_cpu_s(process.pid) if role == "Sandbox" else 0
            used[role] += process.cpu_s - inside
            used["sandboxes"] += inside
        for thread in self._kernel.values():  # Some virtual machines scan their memory, at a cost that grows with it.
            used["kdamond" if thread.name.startswith("kdamond") else "kernel"] += thread.cpu_s
        used["driver"] -= self._own_cpu_s
        self._own_cpu_s += time.thread_time() - began
        return used

    def memory_mb(self) -> Amounts:
        """Return proportional set sizes by part, and the kernel's memory on the whole machine."""
        used = Amounts(float, kernel=_kilobytes(Path("/proc/meminfo"), *_KERNEL_MEMORY) / 1024)
        for process in self._scan():
            role = self._roles.get(process.pid) or (_role(process) if _is_ray(process) else "sandboxes")
            used[role] += _kilobytes(Path(f"/proc/{process.pid}/smaps_rollup"), "Pss:") / 1024
        return used

    def heap_mb(self) -> Amounts:
        """Return the actors' anonymous memory by part, which other programs on the machine do not change."""
        used = Amounts(float)
        for pid, role in self._roles.items():
            used[role] += _kilobytes(Path(f"/proc/{pid}/status"), "RssAnon:") / 1024
        return used

    def holdings(self) -> Counter[tuple[str, str]]:
        """Count what a rollout could leave behind, by kind and by the process that holds it."""
        held = Counter(("processes", f"{each.name} {each.pid}") for each in self._scan() if not _is_ray(each))
        parents = writable_cgroups()
        cgroups = parents.folders if parents else set()
        raylets = [psutil.Process(each.pid) for each in self._scan() if each.name == "raylet"]
        raylet_ports = {each.laddr.port for raylet in raylets for each in _connections(raylet, psutil.CONN_ESTABLISHED)}
        raylet_ports -= {each.laddr.port for raylet in raylets for each in _connections(raylet, psutil.CONN_LISTEN)}
        for pid, role in self._roles.items():
            if role != "Ray":
                holder = f"{role} {pid}"
                with suppress(OSError, psutil.Error):
                    held["descriptors", holder] = len(os.listdir(f"/proc/{pid}/fd")) - _has_channel(pid, raylet_ports)
                held["cgroups", holder] = sum(len(list(parent.glob(f"clawtree-*-{pid}-*"))) for parent in cgroups)
            if role == "Sandbox":
                held["folders", holder] = len(list(Path(tempfile.gettempdir()).glob(f"clawtree-*-{pid}-*/*")))
        return held

    def _watch(self) -> None:
        before: set[tuple[int, int]] = set()
        clients_at_peak = 0
        own_cpu_s = self._own_cpu_s
        while not self._stop.wait(SCAN_EVERY_S):
            clients = {process[:2] for process in self._scan() if process.name == CLIENT}
            # A scan takes time. The clients that two scans both find were all alive between them.
            together = len(before & clients)
            before = clients
            self.peak_clients = max(self.peak_clients, together)
            if together == len(clients) > clients_at_peak:
                self.peak_memory = self.memory_mb()
                clients_at_peak = together
            self._own_cpu_s = own_cpu_s + time.thread_time()

    def _scan(self) -> list[Process]:
        ours = {}
        pids = set()
        for process in sorted(_processes(), key=lambda process: (process.started, process.pid)):
            if process.kernel:
                self._kernel[process[:2]] = process
            elif process.pid == os.getpid() or process.parent in pids or process[:2] in self._ours:
                ours[process[:2]] = process
                pids.add(process.pid)
        self._ours = ours
        return list(ours.values())


def machine_cpu_s() -> float:
    """Return the CPU time that the machine has spent, on other programs too."""
    user, nice, system, _, _, interrupts, soft_interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + interrupts + soft_interrupts) / os.sysconf("SC_CLK_TCK")


def _has_channel(pid: int, raylet_ports: set[int]) -> bool:
    """Return whether an actor has the one channel that Ray's node manager opens on first use, and keeps."""
    return any(each.raddr.port in raylet_ports for each in _connections(psutil.Process(pid), psutil.CONN_ESTABLISHED))


def _connections(process: psutil.Process, status: str) -> list[Any]:
    return [each for each in process.net_connections("tcp") if each.status == status]


def _processes() -> list[Process]:
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            name, fields = _stat(int(pid))
            cpu_s = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            kernel = bool(int(fields[6]) & _KERNEL_THREAD)
            found.append(Process(int(pid), int(fields[19]), name, int(fields[1]), kernel, cpu_s))
    return found


def _stat(pid: int) -> tuple[str, list[str]]:
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        name, _, rest = file.read(4096).decode(errors="replace").partition("(")[2].rpartition(")")
    return name, rest.split()


def _children_cpu_s(pid: int) -> float:
    return sum(map(int, _stat(pid)[1][13:15])) / os.sysconf("SC_CLK_TCK")


def _is_ray(process: Process) -> bool:
    return process.name.startswith("ray::")


def _role(process: Process) -> str:
    if process.pid == os.getpid():
        return "driver"
    title = Path(f"/proc/{process.pid}/cmdline").read_text() if _is_ray(process) else ""
    title = title.partition(" | ")[0]  # A status line may follow, with any task's id.
    if "ServeReplica" in title:
        return "Proxy"
    return next((kind for kind in _ACTORS if kind in title), "Ray")


def _kilobytes(path: Path, *names: str) -> int:
    try:
        return sum(int(line.split()[1]) for line in path.read_text().splitlines() if line.startswith(names))
    except OSError:
        return 0
