"""Making and removing the containers. Their streams and variables never pass through Docker."""

import asyncio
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
from clawtree.actors.sandbox.docker.kept_root import KeptRoot, Wrecked
from clawtree.actors.sandbox.docker.process import ContainerKilled, ContainerProcess, NotStarted
from clawtree.actors.sandbox.limits.disk_usage import ENDLESS
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch, Footprint
from clawtree.actors.sandbox.output import readable
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.actors.sandbox.workspaces import Box, Workspaces, write_readonly
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Environment, Exit, File, Files

PARALLEL_STARTS = 16
START_ATTEMPTS = 2
_INIT_CAPABILITIES = ["KILL", "SETUID", "SETGID", "SETPCAP"]
_ROOT_CAPABILITIES = ["KILL", "SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "NET_BIND_SERVICE"]
"""What package managers need. Without SETPCAP the first process cannot drop them, so the command has them."""
_OWN, _CHANNEL = "/opt/clawtree", "/opt/clawtree/channel"
_CAP_SYS_RESOURCE = 24
_INITS = ("init.py", "root_init.py")


@dataclass
class _Container:
    image: str
    writable: list[Mount]
    readonly: dict[str, Path]
    files: Files = field(default_factory=dict)
    """Written into its root before it starts."""
    restoration: bytes = b""
    """An archive that is unpacked there first."""


class Docker(Workspaces):
    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = ()) -> None:
        self._daemon = Daemon()
        super().__init__(etc_files(*self._daemon.user), settings.disk_mb, hidden)
        self._layers = (
            DiskWatch(self._daemon.folder, settings.disk_mb) if os.path.exists(self._daemon.folder) else self._disk
        )
        self._settings = settings
        self._images = Images(self._daemon)
        self._starts = asyncio.Semaphore(PARALLEL_STARTS)
        self._swept_at = -float("inf")
        self._kept: dict[Path, KeptRoot] = {}
        programs = {name: File(Path(__file__).with_name(name).read_bytes()) for name in _INITS}
        scratch.write_files(self._root / "init", programs)

    async def close(self) -> None:
        await super().close()
        self._layers.close()
        self._daemon.close()

    async def _provide(self, environment: Environment) -> Environment:
        if environment.network and not self._settings.network:
            raise Fault("sandbox", "the task asks for a network, and sandbox.network is off")
        if time.monotonic() > self._swept_at + EXPIRY_S:
            self._swept_at = time.monotonic()
            await self._daemon.call(self._daemon.remove_expired)
        name = environment.image or self._settings.image or DEFAULT_IMAGE
        image = await self._images.get(name, environment.build)
        own = {"USER": "root", **self._images.by_id[image].variables} if environment.whole_root else {}
        network = environment.network or (environment.wants_network and self._settings.network)
        return replace(environment, image=image, build={}, network=network, variables=own | dict(environment.variables))

    async def _fill(self, box: Box, files: Files) -> None:
        if not box.environment.whole_root:
            return await super()._fill(box, files)
        scratch.require_inside(files)
        await self._layers.wait_for_room()
        image = str(box.environment.image)
        if box.environment.image_workdir:
            box.workdir = self._images.by_id[image].workdir or box.workdir
        self._kept[box.folder] = KeptRoot(self._daemon, image, box.workdir, files)

    async def _read(self, box: Box, max_bytes: int) -> tuple[Files, list[str]]:
        if root := self._kept.get(box.folder):
            return await self._daemon.call(root.collect, max_bytes)
        return await super()._read(box, max_bytes)

    async def _remove(self, box: Box) -> None:
        try:
            if root := self._kept.pop(box.folder, None):
                with suppress(Fault):
                    await self._daemon.call(root.discard)
        finally:
            await super()._remove(box)

    async def _execute(self, box: Box, command: Command) -> Exit:
        if root := self._kept.get(box.folder):
            return await self._execute_as_root(box, root, command)
        image = self._images.by_id[str(box.environment.image)]
        variables = {**image.variables, **box.environment.variables}
        process = ContainerProcess(command, box.workdir, variables, self._daemon.user, self._settings)
        box.stop = process.stop
        writable, readonly = await asyncio.to_thread(self._prepare_root, box, command)
        for volume in image.volumes:
            if any(str(parent) in writable for parent in PurePosixPath(volume).parents):
                raise Fault(
                    "sandbox", f"the image's VOLUME {volume} would leave root's files in the agent's; remove it"
                )
        mounts = [Mount(inside, str(outside), "bind") for inside, outside in writable.items()]
        readonly |= await asyncio.to_thread(self._covers, command)
        return await self._run_container(box, process, _Container(str(box.environment.image), mounts, readonly))

    def _covers(self, command: Command) -> dict[str, Path]:
        mounts = {inside: Path(outside) for inside, outside in command.mounts.items()} | host_python().mounts
        return self._hidden.covers(mounts, command.mounts.values(), system=False)

    async def _execute_as_root(self, box: Box, root: KeptRoot, command: Command) -> Exit:
        if volumes := self._images.by_id[str(box.environment.image)].volumes:
            raise Fault("sandbox", f"the image's VOLUME {volumes[0]} would not outlive a command; remove it")
        process = ContainerProcess(command, box.workdir, box.environment.variables, (0, 0), self._settings)
        box.stop = process.stop
        try:
            await self._daemon.call(root.begin)
        except Wrecked as fault:
            return self._wrecked(root, fault)
        restoration = b""
        if command.restore and root.changed:
            path = box.environment.variables.get("PATH", "").split(":")
            restoration = await self._daemon.call(root.restoration, command.restore, path)
        files = {**root.unwritten, **{f"{HOME}/{name}": file for name, file in command.home.items()}}
        mounts = [Mount(inside, None, "tmpfs") for inside in command.writable]
        for _ in range(START_ATTEMPTS):
            readonly = await asyncio.to_thread(_prepare_mounts, box, command)
            readonly |= await asyncio.to_thread(self._covers, command)
            container = _Container(root.image, mounts, readonly, files, restoration)
            try:
                return await self._run_container(box, process, container, root)
            except NotStarted as fault:
                failure = fault
        return self._wrecked(root, failure)

    def _wrecked(self, root: KeptRoot, failure: Fault) -> Exit:
        """The result of a command that could not start on this root."""
        root.unchanged()
        for disk in (self._disk, self._layers):
            disk.require_room()
        if not root.changed:
            raise failure
        # An agent that wrecks its root must not escape its score. The verifier tries the untouched task as well.
        return Exit(126, "", f"nothing starts on the root that an earlier command left: {failure.detail}")

    async def _run_container(
        self, box: Box, process: ContainerProcess, container: _Container, root: KeptRoot | None = None
    ) -> Exit:
        name = f"clawtree-{secrets.token_hex(8)}"
        created_at = time.time()
        container.readonly |= {f"{_OWN}/{program}": self._root / "init" / program for program in _INITS}
        container.readonly |= {_CHANNEL: box.folder / "root/channel", **host_python().mounts}
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._remove_container, name)
                with _listening(container.readonly[_CHANNEL]) as listener:
                    async with self._starts:
                        await self._daemon.call(self._start, name, box, container)
                    channel = stack.enter_context(await asyncio.wait_for(self._accept(listener, name), START_TIMEOUT_S))
                disk, footprint = self._disk, box.footprint(process.processes, process.stop)
                if root:
                    disk, footprint = self._layers, await self._daemon.call(self._layer_footprint, name, process)
                box.started_at = time.monotonic()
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
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(listener), 2)
                return listener.accept()[0]
            if not await self._daemon.call(self._daemon.is_running, name):
                raise NotStarted(
                    "sandbox", "its container ended as it started; see the image's LD_PRELOAD, and SELinux"
                )

    def _start(self, name: str, box: Box, container: _Container) -> None:
        api, settings, as_root = self._daemon.api, self._settings, box.environment.whole_root
        limits: dict[str, Any] = dict.fromkeys(("mem_limit", "memswap_limit"), settings.memory_mb << 20)
        if settings.cpus:
            limits["nano_cpus"] = int(min(settings.cpus, self._daemon.cores) * 1e9)
        host = api.create_host_config(
            mounts=[
                *(mount for mount in container.writable if mount["Target"] not in container.readonly),
                *(Mount(inside, str(path), "bind", read_only=True) for inside, path in container.readonly.items()),
            ],
            network_mode="bridge" if box.environment.network else "none",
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
                entrypoint=[*host_python().argv, "-I", "-S", f"{_OWN}/{'root_init.py' if as_root else 'init.py'}"],
                command=[_CHANNEL],
                name=name,
                user="0:0",
                hostname=HOSTNAME,
                working_dir=box.workdir if as_root else "/",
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
    """With SYS_RESOURCE, the OOM score that the first process gives the command cannot be lowered again.

    An engine on a machine that lacks this capability would refuse the container.
    """
    bounding_set = Path("/proc/self/status").read_text().partition("CapBnd:")[2].split()[0]
    if int(bounding_set, 16) >> _CAP_SYS_RESOURCE & 1:
        return [*_INIT_CAPABILITIES, "SYS_RESOURCE"]
    return _INIT_CAPABILITIES


def _prepare_mounts(box: Box, command: Command) -> dict[str, Path]:
    temp_folders.remove(box.folder / "root")
    scratch.write_files(box.folder / "root", {})
    return write_readonly(box.folder / "root", command)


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
