"""The owner's side of a keeper: one running container on an image's layers, with a writable layer of its own.

FOLDER/upper/       what the container has written, or a whole copy of the image on a node without overlays
FOLDER/work/        overlayfs's own
FOLDER/hosts, ...   the container's files of these names in /etc
"""

import asyncio
import logging
import marshal
import mmap
import os
import socket
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.bubblewrap.ids import USUAL_IDS, id_map, keeper_command
from clawtree.actors.sandbox.bubblewrap.keeper.linux import NO_OVERLAY
from clawtree.actors.sandbox.bubblewrap.layout import HOSTNAME
from clawtree.actors.sandbox.bubblewrap.plan import root_plan
from clawtree.actors.sandbox.bubblewrap.process import START_TIMEOUT_S
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.limits.enforcement import Enforcement
from clawtree.actors.sandbox.limits.limiter import Limiter, counts_by_namespace
from clawtree.actors.sandbox.limits.watchdog import processes_of
from clawtree.actors.sandbox.live.channel import ContainerKilled
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.actors.sandbox.live.program import init_arguments, init_files
from clawtree.actors.sandbox.network.layout import RESOLV_CONF
from clawtree.actors.sandbox.output import memory_file, readable
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File, Limit

END_TIMEOUT_S = 30
_CLOCK_TICK_S = 0.02
"""Enough for a later change time, and a later start time in /proc, to differ."""

log = logging.getLogger(__name__)


class Runtime:
    """What Clawtree itself puts into a container, in one read-only folder: process 1, and the node's Python."""

    def __init__(self, folder: Path, inside: str) -> None:
        """Write it into a new folder of the node. This blocks."""
        python = host_python(f"{inside}/host")
        files = {f"init/{name}": file for name, file in init_files().items()}
        for path, source in python.mounts.items():
            files[os.path.relpath(path, inside)] = None if source.is_dir() else File(b"")
        scratch.write_files(folder, files)
        self.python = python.argv
        self.mounts = {inside: folder, **python.mounts}
        self._inside = inside

    def paths(self, covers: Collection[str]) -> list[str]:
        """Return its own path, and then those of the mounts and the covers within it."""
        return [*self.mounts, *(path for path in covers if path.startswith(f"{self._inside}/"))]

    def init_command(self, channel: int) -> list[str]:
        return [*self.python, *init_arguments(channel, f"{self._inside}/init")]


@dataclass(frozen=True)
class RootSpec:
    """What a container is made from. Mounts are the node's paths, by their path in the container."""

    folder: Path
    """A folder that does not exist yet."""
    layers: Sequence[Path]
    runtime: Runtime
    limits: SandboxSettings
    hostname: str = HOSTNAME
    named_by_network: bool = False
    """Whether the gateway's DNS gives its host name an address that others reach. Otherwise that is the loopback's."""
    writable: Mapping[str, Path] = field(default_factory=dict)
    readonly: Mapping[str, Path] = field(default_factory=dict)
    covers: Collection[str] = ()
    """The paths in `readonly` that only hide something of the node's."""
    neighbour: int | None = None
    """A process of the container whose network namespace it joins."""
    tidy: bool = False
    """Whether its mount points are removed from its layer when it ends."""


class LiveRoot:
    """One container, which is also its own `Meter`. Call `end` also if `start` fails. That leaves its folder."""

    def __init__(self, spec: RootSpec, enforcement: Enforcement) -> None:
        self._spec = spec
        self._enforcement = enforcement
        self._stack = AsyncExitStack()
        self._limiter: Limiter
        self.container: LiveContainer
        self.pid = 0
        """The node's id of its process 1."""
        self.upper = spec.folder / "upper"
        self.copied_at_ns = 0
        """When `upper` became a whole copy of the image, or 0 if it is an overlay's."""

    async def start(self) -> None:
        """Return once process 1 answers."""
        await asyncio.to_thread(self._make_folder)
        self._limiter = await self._stack.enter_async_context(self._enforcement.limiter(self._spec.limits))
        cores = self._stack.enter_context(self._enforcement.cores.taken(self._spec.limits.cpus))
        if not await self._start_keeper(self._spec.layers, cores):
            await image_files.copy(self._spec.layers, "/", self.upper)
            self.copied_at_ns = time.time_ns()
            await asyncio.sleep(_CLOCK_TICK_S)
            await self._start_keeper([], cores)
        self._stack.callback(asyncio.create_task(self._enforce()).cancel)

    async def end(self) -> None:
        await self._stack.aclose()

    def processes(self) -> list[Path]:
        with suppress(OSError):  # It has ended.
            return processes_of(self.pid)
        return []

    def exceeded(self) -> Limit | None:
        self.oom_kills()
        return None

    def oom_kills(self) -> int:
        return self._limiter.memory_kills(self.pid)

    async def died_of_memory(self) -> bool:
        return self._limiter.events is not None and self.oom_kills() > 0  # The watchdog spares process 1.

    def _make_folder(self) -> None:
        hostname = self._spec.hostname
        hosts = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
        if not self._spec.named_by_network:
            hosts += f"127.0.0.1 {hostname}\n"
        etc = {"hosts": hosts.encode(), "hostname": f"{hostname}\n".encode(), "resolv.conf": RESOLV_CONF}
        files = {name: File(content) for name, content in etc.items()}
        image_files.write(self._spec.folder, {**files, "upper": None, "work": None})

    async def _start_keeper(self, layers: Sequence[Path], cores: list[int]) -> bool:
        """Start the container. Return `False` if the node cannot lay an overlay on these layers."""
        errors = self._stack.enter_context(memory_file(b""))
        channel, keeper = self._spawn(layers, cores, errors.fileno())
        self._stack.push_async_callback(_end, keeper)
        self.container = LiveContainer(channel, self)
        self._stack.callback(self.container.close)
        assert keeper.stdout
        try:
            await asyncio.wait_for(readable(keeper.stdout), START_TIMEOUT_S)
        except TimeoutError:
            raise Fault("sandbox", f"it did not start within {START_TIMEOUT_S} s") from None
        self.pid = int(keeper.stdout.readline() or 0)
        with suppress(ContainerKilled):
            await self.container.unmask_preload()
            return True
        await _end(keeper)
        lines = os.pread(errors.fileno(), 1 << 16, 0).decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"its keeper ended with code {keeper.returncode}"
        if keeper.returncode != NO_OVERLAY:
            raise Fault("sandbox", f"its container did not start: {cause}")
        log.debug("Copying an image into %s, since %s", self._spec.folder, cause)
        return False

    def _spawn(
        self, layers: Sequence[Path], cores: list[int], errors: int
    ) -> tuple[socket.socket, subprocess.Popen[bytes]]:
        spec = self._spec
        etc = {f"/etc/{name}": spec.folder / name for name in ("hosts", "hostname", "resolv.conf")}
        plan = root_plan(layers, {**etc, **spec.writable}, {**spec.readonly, **spec.runtime.mounts}, spec.folder)
        with ExitStack() as inherited:
            channel, inner_channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
            inherited.enter_context(inner_channel)
            plan |= {
                "argv": spec.runtime.init_command(inner_channel.fileno()),
                "runtime": spec.runtime.paths(spec.covers),
                "passed": [inner_channel.fileno()],
                "hostname": spec.hostname,
                "neighbour": spec.neighbour,
                "tidy": spec.tidy,
                "cores": cores,
                "sysctls": _sysctls(spec.limits),
                "processes": spec.limits.processes if counts_by_namespace() and not self._limiter.events else None,
            }
            plan_file = inherited.enter_context(memory_file(marshal.dumps(plan, 2))).fileno()
            keeper = subprocess.Popen(
                self._limiter.wrap(keeper_command("container", str(plan_file))),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[plan_file, inner_channel.fileno()],
                env={},
                cwd="/",
                start_new_session=True,
            )
        return channel, keeper

    async def _enforce(self) -> None:
        """Check the limits at each alarm. The watchdog must also do so between commands."""
        alarms = self._enforcement.alarms
        alarm = asyncio.Event()
        with alarms.listening(alarm, None):
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(alarms.poll_every_s):
                        await alarm.wait()
                alarm.clear()
                with suppress(Fault):  # The running command, or the next, raises it.
                    self.oom_kills()


def _sysctls(limits: SandboxSettings) -> dict[str, str]:
    """Return Docker's settings for ports and `ping`, and bounds on System V objects, which the watchdog misses."""
    return {
        "net/ipv4/ip_unprivileged_port_start": "0",
        "net/ipv4/ping_group_range": f"0 {0 if id_map().emulated else USUAL_IDS - 1}",
        "kernel/shmall": str((limits.memory_mb << 20) // mmap.PAGESIZE),
        "kernel/msgmni": "256",
        "kernel/sem": "32000 256000 500 1024",
    }


async def _end(keeper: subprocess.Popen[bytes]) -> None:
    """Have a keeper kill its container, and wait until every process of both is gone."""
    for pipe in filter(None, (keeper.stdin, keeper.stdout)):
        pipe.close()
    deadline = time.monotonic() + END_TIMEOUT_S
    while keeper.poll() is None:
        if time.monotonic() > deadline:
            keeper.kill()
        await asyncio.sleep(0.002)
