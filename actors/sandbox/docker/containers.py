"""Starting containers whose process 1 is ours. Their commands, streams and variables never pass through Docker.

Docker gives them no network: the gateway does. The node's Python is mounted under /opt/clawtree, so an image needs
none. A container ends and is removed when its channel closes, also if this process is killed. One that was created
and never started carries an expiry label, and any run removes it after 10 minutes.

No code of a task's may run in process 1, and a link can lead a volume onto any path that the task knows. So that
process runs from a second copy of the mounts, at a random path, with a loader that reads no /etc/ld.so.preload.
"""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from docker.types import Mount

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap.layout import HOSTNAME
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, Daemon, expiry
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.docker.meter import CgroupMeter
from clawtree.actors.sandbox.limits.cores import Cores
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.actors.sandbox.live.inside.command import DOCKERS_CAPABILITIES
from clawtree.actors.sandbox.live.program import init_arguments, init_files
from clawtree.actors.sandbox.network.layout import GATEWAY
from clawtree.actors.sandbox.output import readable
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File

PARALLEL_STARTS = 16
START_TIMEOUT_S = 120
_OWN = "/opt/clawtree"
_PRELOAD = b"/etc/ld.so.preload"
_TO_DROP_PRIVILEGES = ["KILL", "SETUID", "SETGID", "SETPCAP"]
_TO_GUARD = ["SYS_ADMIN", "LEASE"]
"""What process 1 of a live container needs to hide the tests. No command has the first, and only a checker the last."""
_CAP_SYS_RESOURCE = 24

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Blueprint:
    """What one container is made from."""

    image: str
    memory_mb: int
    processes: int
    cpus: float | None = None
    writable: Sequence[Mount] = ()
    readonly: Mapping[str, Path] = field(default_factory=dict)
    live: bool = False
    """Whether its root is writable, and is guarded. Otherwise no command can gain any capability."""
    hostname: str = HOSTNAME
    network_of: str | None = None
    """The container whose network namespace it joins."""
    networked: bool = False
    """Whether process 1 will be asked for a network device."""


@dataclass(frozen=True)
class Running:
    name: str
    container: LiveContainer


class Containers:
    """The starter of one actor's containers."""

    def __init__(self, daemon: Daemon, folder: Path) -> None:
        """`folder` is a new path on the node, which the caller removes."""
        self._daemon = daemon
        self._folder = folder
        self._starts = asyncio.Semaphore(PARALLEL_STARTS)
        self._cores = Cores()
        # One read-only mount holds the others' mount points, so that a command can rename none of their folders.
        own: dict[str, File | None] = {f"{_OWN}/init/{name}": file for name, file in init_files().items()}
        own[f"{_OWN}/channel"] = File(b"")
        own[f"{_OWN}/loader"] = File(host_python().loader.read_bytes().replace(_PRELOAD, bytes(len(_PRELOAD))), True)
        own |= {inside: None if path.is_dir() else File(b"") for inside, path in host_python().mounts.items()}
        files = {f"own/{PurePosixPath(inside).relative_to(_OWN)}": file for inside, file in own.items()}
        scratch.write_files(folder, files)

    @asynccontextmanager
    async def running(self, blueprint: Blueprint) -> AsyncIterator[Running]:
        """Start a container, and remove it at the end."""
        name = f"clawtree-{secrets.token_hex(8)}"
        async with AsyncExitStack() as removal:
            stack = removal.enter_context(ExitStack())
            removal.push_async_callback(self._remove, name)
            cores = stack.enter_context(self._cores.taken(blueprint.cpus))
            with _listening(self._folder / name) as listener:
                async with self._starts:
                    await self._daemon.call(self._start, name, blueprint, cores)
                channel = await self._accept(listener, name)
            meter = CgroupMeter(self._daemon, name, blueprint.processes, lives_on=blueprint.live)
            container = LiveContainer(channel, meter)
            stack.callback(container.close)
            await meter.open(container, stack)
            if blueprint.live:
                await container.guard()
            log.debug("Started the container %s", name)
            yield Running(name, container)

    async def _remove(self, name: str) -> None:
        with suppress(Fault):
            await self._daemon.call(self._daemon.remove, name)

    async def _accept(self, listener: socket.socket, name: str) -> socket.socket:
        """Return the channel once a container's first process connects."""
        for _ in range(START_TIMEOUT_S):
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(listener), 1)
                return listener.accept()[0]
            if not await self._daemon.call(self._daemon.is_running, name):
                raise Fault(
                    "sandbox", "its container ended as it started; see its volumes, noexec on TMPDIR or SELinux"
                )
        raise Fault("sandbox", f"its container did not start within {START_TIMEOUT_S} s")

    def _start(self, name: str, blueprint: Blueprint, cores: list[int]) -> None:
        """Create a container, and start it. This blocks."""
        api = self._daemon.api
        config = api.inspect_image(blueprint.image)["Config"]
        require_outside_own([*(config.get("Volumes") or ()), *(mount["Target"] for mount in blueprint.writable)])
        images_variables = config.get("Env") or []
        secret = f"/dev/.{secrets.token_hex(16)}"
        api.create_container(
            blueprint.image,
            entrypoint=[f"{secret}/loader", *host_python().moved(f"{secret}/host")[1:]],
            command=init_arguments(f"{secret}/channel", f"{secret}/init"),
            # A name without a value unsets it. The image's variables, such as LD_PRELOAD, are for its commands.
            environment=[*{entry.partition("=")[0] for entry in images_variables} - {"LC_ALL"}, "LC_ALL=C"],
            name=name,
            user="0:0",
            hostname=None if blueprint.network_of else blueprint.hostname,
            working_dir="/",
            labels={EXPIRY_LABEL: expiry()},
            healthcheck={"test": ["NONE"]},
            host_config=api.create_host_config(
                mounts=self._mounts(name, blueprint, secret),
                auto_remove=True,
                init=False,
                log_config={"type": "none"},
                **_privileges(blueprint),
                **_network(blueprint),
                **self._limits(blueprint, cores),
            ),
            use_config_proxy=False,
        )
        api.start(name)

    def _mounts(self, name: str, blueprint: Blueprint, secret: str) -> list[Mount]:
        readonly = {**blueprint.readonly, _OWN: self._folder / "own", **host_python().mounts}
        own = [inside for inside in readonly if PurePosixPath(inside).is_relative_to(_OWN)]
        readonly |= {secret + inside.removeprefix(_OWN): readonly[inside] for inside in own}
        readonly[f"{secret}/channel"] = self._folder / name
        return [
            *(mount for mount in blueprint.writable if mount["Target"] not in readonly),
            *(Mount(inside, str(path), "bind", read_only=True) for inside, path in readonly.items()),
        ]

    def _limits(self, blueprint: Blueprint, cores: list[int]) -> dict[str, Any]:
        limits: dict[str, Any] = dict.fromkeys(("mem_limit", "memswap_limit"), blueprint.memory_mb << 20)
        limits["pids_limit"] = blueprint.processes
        limits["cgroupns"] = "private" if self._daemon.unified_cgroups else None
        if blueprint.cpus:
            limits["nano_cpus"] = int(min(blueprint.cpus, self._daemon.cores) * 1e9)
            limits["cpuset_cpus"] = ",".join(map(str, cores))
        return limits


def require_outside_own(volumes: Sequence[str]) -> None:
    """Raise `Fault` if a volume would hide the node's Python from a container's commands."""
    for path in volumes:
        if f"{os.path.normpath('/' + path.lstrip('/'))}/".startswith(f"{_OWN}/"):
            raise Fault("sandbox", f"the volume {path} lies in {_OWN}, which is Clawtree's; move it")


def _privileges(blueprint: Blueprint) -> dict[str, Any]:
    """Return the privileges of process 1. Docker's AppArmor profile would refuse the mounts that hide the tests."""
    capabilities = [*DOCKERS_CAPABILITIES, *_TO_GUARD] if blueprint.live else [*_TO_DROP_PRIVILEGES]
    if blueprint.networked:
        capabilities.append("NET_ADMIN")
    if _may_fix_oom_scores():
        capabilities.append("SYS_RESOURCE")
    return {
        "read_only": not blueprint.live,
        "cap_drop": ["ALL"],
        "cap_add": capabilities,
        "security_opt": ["apparmor=unconfined" if blueprint.live else "no-new-privileges"],
    }


def _network(blueprint: Blueprint) -> dict[str, Any]:
    if blueprint.network_of:
        return {"network_mode": f"container:{blueprint.network_of}"}
    options: dict[str, Any] = {"network_mode": "none", "dns": [str(GATEWAY)], "dns_search": ["."]}
    if blueprint.hostname == HOSTNAME:
        options["extra_hosts"] = {HOSTNAME: "127.0.0.1"}
    if blueprint.networked:
        options["devices"] = ["/dev/net/tun:/dev/net/tun:rw"]
    if blueprint.networked and os.path.exists("/proc/sys/net/ipv6"):
        options["sysctls"] = {"net.ipv6.conf.all.disable_ipv6": "0"}
    return options


def _may_fix_oom_scores() -> bool:
    """Whether this machine has the capability with which a command's OOM score cannot be lowered again.

    An engine on a machine that lacks it would refuse a container that asks for it.
    """
    bounding_set = Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0]
    return bool(int(bounding_set, 16) >> _CAP_SYS_RESOURCE & 1)


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        folder = os.open(path.parent, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")  # A socket's own path has at most 107 characters.
        finally:
            os.close(folder)
        try:
            path.chmod(0o666)
            listener.listen(1)
            listener.setblocking(False)
            yield listener
        finally:
            path.unlink()
