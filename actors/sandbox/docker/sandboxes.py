"""Sandboxes on the node's Docker engine. Each command is one container, whose first process is init.py.

A command's streams and variables never pass through Docker: init.py gets them over a socket, the channel.

An image needs bash, coreutils and `find`, but no Python, since the node's is mounted under /opt/clawtree. Its entry
point and user are not used. Its `VOLUME`s are fresh for each command, and one within a writable folder is refused.
A container that was created and never started carries an expiry label, and any run removes it after 10 minutes.
"""

import asyncio
import logging
import os
import secrets
import signal
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import APIError
from docker.types import Mount

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap.layout import HOSTNAME, etc_files
from clawtree.actors.sandbox.bubblewrap.process import START_TIMEOUT_S
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, EXPIRY_S, Daemon, expiry, explain
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.docker.images import Images
from clawtree.actors.sandbox.docker.persistent_root import PersistentRoot, SnapshotFailed
from clawtree.actors.sandbox.docker.process import ContainerKilled, ContainerProcess, NotStarted
from clawtree.actors.sandbox.host_sandboxes import HostSandbox, HostSandboxes, write_readonly
from clawtree.actors.sandbox.limits.disk_usage import ENDLESS
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch, Footprint
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.output import readable
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Environment, Exit, File, Files

PARALLEL_STARTS = 16
START_ATTEMPTS = 2
_INIT_CAPABILITIES = ["KILL", "SETUID", "SETGID", "SETPCAP"]
_ROOT_CAPABILITIES = ["KILL", "SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "NET_BIND_SERVICE"]
"""What package managers need. Without SETPCAP the first process cannot drop them, so the command has them."""
_OWN = "/opt/clawtree"
_CHANNEL = "/opt/clawtree/channel"
_CAP_SYS_RESOURCE = 24
_INITS = ("init.py", "root_init.py")

log = logging.getLogger(__name__)


@dataclass
class _Container:
    """What one container is made from: its image, its mounts, and what is written into it first."""

    image: str
    writable: list[Mount]
    readonly: dict[str, Path]
    files: Files = field(default_factory=dict)
    """The files that are written into its root before it starts."""
    restoration: bytes = b""
    """An archive that is unpacked there first."""


class Docker(HostSandboxes):
    """Sandboxes that run each command in a container: on a read-only image, or as root on a `PersistentRoot`."""

    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = ()) -> None:
        syscall_filter()  # A node without libseccomp is refused here, and not at its first command.
        self._daemon = Daemon()
        super().__init__(etc_files(*self._daemon.user), settings.disk_mb, hidden)
        self._layer_disk = self._disk
        """The watch on Docker's own disk, which holds the persistent roots."""
        if os.path.exists(self._daemon.folder):
            self._layer_disk = DiskWatch(self._daemon.folder, settings.disk_mb)
        self._settings = settings
        self._images = Images(self._daemon)
        self._starts = asyncio.Semaphore(PARALLEL_STARTS)
        self._swept_at = -float("inf")
        self._persistent_roots: dict[Path, PersistentRoot] = {}
        programs = {name: File(Path(__file__).with_name(name).read_bytes()) for name in _INITS}
        scratch.write_files(self._root / "init", programs)

    async def close(self) -> None:
        await super().close()
        self._layer_disk.close()
        self._daemon.close()

    async def _prepare_environment(self, environment: Environment) -> Environment:
        if environment.network and not self._settings.network:
            raise Fault("sandbox", "the task asks for a network, and sandbox.network is off")
        if time.monotonic() > self._swept_at + EXPIRY_S:
            self._swept_at = time.monotonic()
            await self._daemon.call(self._daemon.remove_expired)
        name = environment.image or self._settings.image or DEFAULT_IMAGE
        image = await self._images.get(name, environment.build)
        variables = dict(environment.variables)
        if environment.whole_root:
            variables = {"USER": "root", **self._images.by_id[image].variables, **variables}
        network = environment.network or (environment.wants_network and self._settings.network)
        return replace(environment, image=image, build={}, network=network, variables=variables)

    async def _write_workspace(self, sandbox: HostSandbox, files: Files) -> None:
        if not sandbox.environment.whole_root:
            return await super()._write_workspace(sandbox, files)
        scratch.require_inside(files)
        await self._layer_disk.wait_for_room()
        image = str(sandbox.environment.image)
        if sandbox.environment.image_workdir:
            sandbox.workdir = self._images.by_id[image].workdir or sandbox.workdir
        self._persistent_roots[sandbox.folder] = PersistentRoot(self._daemon, image, sandbox.workdir, files)

    async def _read_workspace(self, sandbox: HostSandbox, max_bytes: int) -> tuple[Files, list[str]]:
        if root := self._persistent_roots.get(sandbox.folder):
            return await self._daemon.call(root.collect, max_bytes)
        return await super()._read_workspace(sandbox, max_bytes)

    async def _remove(self, sandbox: HostSandbox) -> None:
        try:
            if root := self._persistent_roots.pop(sandbox.folder, None):
                with suppress(Fault):
                    await self._daemon.call(root.discard)
        finally:
            await super()._remove(sandbox)

    async def _execute(self, sandbox: HostSandbox, command: Command) -> Exit:
        if root := self._persistent_roots.get(sandbox.folder):
            return await self._execute_as_root(sandbox, root, command)
        image = self._images.by_id[str(sandbox.environment.image)]
        variables = {**image.variables, **sandbox.environment.variables}
        process = ContainerProcess(command, sandbox.workdir, variables, self._daemon.user, self._settings)
        sandbox.stop = process.stop
        writable, readonly = await asyncio.to_thread(self._prepare_root, sandbox, command)
        for volume in image.volumes:
            if any(str(parent) in writable for parent in PurePosixPath(volume).parents):
                raise Fault(
                    "sandbox", f"the image's VOLUME {volume} would leave root's files in the agent's; remove it"
                )
        mounts = [Mount(inside, str(outside), "bind") for inside, outside in writable.items()]
        readonly |= await asyncio.to_thread(self._covers, command)
        return await self._run_container(sandbox, process, _Container(str(sandbox.environment.image), mounts, readonly))

    def _covers(self, command: Command) -> dict[str, Path]:
        mounts = {inside: Path(outside) for inside, outside in command.mounts.items()} | host_python().mounts
        return self._hidden.covers(mounts, command.mounts.values(), self._blanks, system=False)

    async def _execute_as_root(self, sandbox: HostSandbox, root: PersistentRoot, command: Command) -> Exit:
        if volumes := self._images.by_id[str(sandbox.environment.image)].volumes:
            raise Fault("sandbox", f"the image's VOLUME {volumes[0]} would not outlive a command; remove it")
        process = ContainerProcess(
            command, sandbox.workdir, sandbox.environment.variables, user=(0, 0), settings=self._settings
        )
        sandbox.stop = process.stop
        try:
            await self._daemon.call(root.begin)
        except SnapshotFailed as fault:
            return self._exit_on_broken_root(root, fault)
        restoration = b""
        if command.restore and root.changed:
            path = sandbox.environment.variables.get("PATH", "").split(":")
            restoration = await self._daemon.call(root.restoration, command.restore, path)
        files = {**root.unwritten, **{f"{HOME}/{name}": file for name, file in command.home.items()}}
        mounts = [Mount(inside, None, "tmpfs") for inside in command.writable]
        for _ in range(START_ATTEMPTS):
            readonly = await asyncio.to_thread(_prepare_mounts, sandbox, command)
            readonly |= await asyncio.to_thread(self._covers, command)
            container = _Container(root.image, writable=mounts, readonly=readonly, files=files, restoration=restoration)
            try:
                return await self._run_container(sandbox, process, container, root)
            except NotStarted as fault:
                log.debug("A container did not start on a persistent root: %s", fault.detail)
                failure = fault
        return self._exit_on_broken_root(root, failure)

    def _exit_on_broken_root(self, root: PersistentRoot, failure: Fault) -> Exit:
        """Return the result of a command that could not start, or raise `Fault` if the agent is not to blame."""
        root.unchanged()
        for disk in (self._disk, self._layer_disk):
            disk.require_room()
        if not root.changed:
            raise failure
        # An agent that wrecks its root must not escape its score. The verifier tries the untouched task as well.
        return Exit(126, "", f"nothing starts on the root that an earlier command left: {failure.detail}")

    async def _run_container(
        self, sandbox: HostSandbox, process: ContainerProcess, container: _Container, root: PersistentRoot | None = None
    ) -> Exit:
        name = f"clawtree-{secrets.token_hex(8)}"
        created_at = time.time()
        container.readonly |= {f"{_OWN}/{program}": self._root / "init" / program for program in _INITS}
        container.readonly |= {_CHANNEL: sandbox.folder / "root/channel", **host_python().mounts}
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._remove_container, name)
                with _listening(container.readonly[_CHANNEL]) as listener:
                    async with self._starts:
                        await self._daemon.call(self._start, name, sandbox, container)
                    channel = await asyncio.wait_for(self._accept(listener, name), START_TIMEOUT_S)
                    stack.enter_context(channel)
                log.debug("Started the container %s for sandbox %s", name, sandbox.folder.name)
                if root:
                    disk = self._layer_disk
                    footprint = await self._daemon.call(self._layer_footprint, name, process)
                else:
                    disk = self._disk
                    footprint = sandbox.footprint(process.processes, process.stop)
                sandbox.started_at = time.monotonic()
                result = await disk.run(footprint, lambda: process.run(channel))
                if root:
                    root.keep(name, channel, container.readonly)
                    stack.pop_all()
                return result
        except TimeoutError:
            raise Fault("sandbox", "its container stopped answering") from None
        except ContainerKilled:
            # An agent that lowers its OOM score has the kernel take the first process in its place.
            if await self._daemon.call(self._daemon.ran_out_of_memory, name, created_at):
                return Exit(128 + signal.SIGKILL, "", "", "memory")
            raise

    def _layer_footprint(self, name: str, process: ContainerProcess) -> Footprint:
        meter = self._daemon.layer_meter(name)
        return Footprint(meter, meter([], ENDLESS), process.processes, process.stop)

    async def _remove_container(self, name: str) -> None:
        with suppress(Fault):
            await self._daemon.call(self._daemon.remove, name)

    async def _accept(self, listener: socket.socket, name: str) -> socket.socket:
        """Return the channel once a container's first process connects, or raise `NotStarted` if it has ended."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(listener), 2)
                return listener.accept()[0]
            if not await self._daemon.call(self._daemon.is_running, name):
                raise NotStarted(
                    "sandbox", "its container ended as it started; see the image's LD_PRELOAD, and SELinux"
                )

    def _start(self, name: str, sandbox: HostSandbox, container: _Container) -> None:
        """Create a container, write its files, and start it. This blocks."""
        api = self._daemon.api
        settings = self._settings
        as_root = sandbox.environment.whole_root
        init = "root_init.py" if as_root else "init.py"
        limits: dict[str, Any] = dict.fromkeys(("mem_limit", "memswap_limit"), settings.memory_mb << 20)
        if settings.cpus:
            limits["nano_cpus"] = int(min(settings.cpus, self._daemon.cores) * 1e9)
        host = api.create_host_config(
            mounts=[
                *(mount for mount in container.writable if mount["Target"] not in container.readonly),
                *(Mount(inside, str(path), "bind", read_only=True) for inside, path in container.readonly.items()),
            ],
            network_mode="bridge" if sandbox.environment.network else "none",
            read_only=not as_root,
            cap_drop=["ALL"],
            cap_add=_ROOT_CAPABILITIES if as_root else _init_capabilities(),
            cgroupns="private" if self._daemon.unified_cgroups else None,
            security_opt=["no-new-privileges"],
            pids_limit=settings.processes,
            auto_remove=True,
            init=False,
            log_config={"type": "none"},
            **limits,
        )
        try:
            api.create_container(
                container.image,
                entrypoint=[*host_python().argv, "-I", "-S", f"{_OWN}/{init}"],
                command=[_CHANNEL],
                name=name,
                user="0:0",
                hostname=HOSTNAME,
                working_dir=sandbox.workdir if as_root else "/",
                labels={EXPIRY_LABEL: expiry()},
                healthcheck={"test": ["NONE"]},
                host_config=host,
                use_config_proxy=False,
            )
            if container.restoration:
                api.put_archive(name, "/", container.restoration)
            self._daemon.write(name, container.files)
            api.start(name)
        except APIError as error:
            raise NotStarted("sandbox", f"Docker: {explain(error)}") from None


def _init_capabilities() -> list[str]:
    """Return the capabilities of a container's first process, with SYS_RESOURCE where this machine has it.

    With it, the OOM score that the first process gives the command cannot be lowered again. An engine on a machine
    that lacks it would refuse the container.
    """
    bounding_set = Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0]
    if int(bounding_set, 16) >> _CAP_SYS_RESOURCE & 1:
        return [*_INIT_CAPABILITIES, "SYS_RESOURCE"]
    return _INIT_CAPABILITIES


def _prepare_mounts(sandbox: HostSandbox, command: Command) -> dict[str, Path]:
    temp_folders.remove(sandbox.folder / "root")
    scratch.write_files(sandbox.folder / "root", {})
    return write_readonly(sandbox.folder / "root", command)


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        folder = os.open(path.parent, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")  # A socket's own path has at most 107 characters.
        finally:
            os.close(folder)
        path.chmod(0o666)
        listener.listen(1)
        listener.setblocking(False)
        yield listener
