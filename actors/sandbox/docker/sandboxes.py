"""Making and removing the containers. Their streams and their key never pass through Docker."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from docker.types import Mount

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, Daemon
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.docker.images import Images
from clawtree.actors.sandbox.docker.process import ContainerProcess
from clawtree.actors.sandbox.layout import HOSTNAME, etc_files
from clawtree.actors.sandbox.output import readable
from clawtree.actors.sandbox.process import START_TIMEOUT_S
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.actors.sandbox.workspaces import Box, Workspaces
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment, Exit, File

PARALLEL_STARTS = 16
EXPIRY_S = 600
_INIT_CAPABILITIES = ["KILL", "SETUID", "SETGID", "SETPCAP"]
_INIT, _CHANNEL = "/opt/clawtree/init.py", "/opt/clawtree/channel"


class Docker(Workspaces):
    def __init__(self, settings: SandboxSettings) -> None:
        self._daemon = Daemon()
        super().__init__(etc_files(*self._daemon.user))
        self._settings = settings
        self._images = Images(self._daemon)
        self._starts = asyncio.Semaphore(PARALLEL_STARTS)
        self._swept_at = -float("inf")
        scratch.write_files(self._root / "init", {"init.py": File(Path(__file__).with_name("init.py").read_bytes())})

    async def close(self) -> None:
        await super().close()
        self._daemon.close()

    async def _provide(self, environment: Environment) -> Environment:
        if environment.network and not self._settings.network:
            raise Fault("sandbox", "the task asks for a network, and sandbox.network is off")
        if time.monotonic() > self._swept_at + EXPIRY_S:
            self._swept_at = time.monotonic()
            await self._daemon.call(self._daemon.remove_expired)
        name = environment.image or self._settings.image or DEFAULT_IMAGE
        return Environment(await self._images.get(name, environment.build), network=environment.network)

    async def _execute(self, box: Box, command: Command) -> Exit:
        image = self._images.by_id[str(box.environment.image)]
        process = ContainerProcess(command, box.workdir, image.variables, self._daemon.user, self._settings)
        box.stop = process.stop
        writable, readonly = await asyncio.to_thread(self._prepare_root, box, command)
        for volume in image.volumes:
            if any(str(parent) in writable for parent in PurePosixPath(volume).parents):
                raise Fault(
                    "sandbox", f"the image's VOLUME {volume} would leave root's files in the agent's; remove it"
                )
        readonly |= {_INIT: self._root / "init/init.py", _CHANNEL: box.folder / "root/channel", **host_python().mounts}
        name = f"clawtree-{secrets.token_hex(8)}"
        try:
            with _listening(readonly[_CHANNEL]) as listener:
                async with self._starts:
                    await self._daemon.call(self._start, name, box.environment, writable, readonly)
                channel = await asyncio.wait_for(self._accept(listener, name), START_TIMEOUT_S)
            with channel:
                box.started_at = time.monotonic()
                return await process.run(channel)
        except TimeoutError:
            raise Fault("sandbox", "its container stopped answering") from None
        finally:
            with suppress(Fault):
                await self._daemon.call(self._daemon.remove, name)

    async def _accept(self, listener: socket.socket, name: str) -> socket.socket:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable(listener), 2)
                return listener.accept()[0]
            if not await self._daemon.call(self._daemon.is_running, name):
                raise Fault("sandbox", "its container ended as it started; see the image's LD_PRELOAD, and SELinux")

    def _start(
        self, name: str, environment: Environment, writable: Mapping[str, Path], readonly: Mapping[str, Path]
    ) -> None:
        api, settings = self._daemon.api, self._settings
        limits: dict[str, Any] = dict.fromkeys(("mem_limit", "memswap_limit"), settings.memory_mb << 20)
        if settings.cpus:
            limits["nano_cpus"] = int(min(settings.cpus, self._daemon.cores) * 1e9)
        host = api.create_host_config(
            mounts=[
                Mount(inside, str(outside), "bind", read_only=inside in readonly)
                for inside, outside in {**writable, **readonly}.items()
            ],
            network_mode="bridge" if environment.network else "none",
            read_only=True,
            cap_drop=["ALL"],
            cap_add=_INIT_CAPABILITIES,
            cgroupns="private" if self._daemon.unified_cgroups else None,
            security_opt=["no-new-privileges"],
            pids_limit=settings.processes,
            auto_remove=True,
            init=False,
            log_config={"type": "none"},
            **limits,
        )
        api.create_container(
            environment.image,
            entrypoint=[*host_python().argv, "-I", "-S", _INIT],
            command=[_CHANNEL],
            name=name,
            user="0:0",
            hostname=HOSTNAME,
            working_dir="/",
            labels={EXPIRY_LABEL: str(int(time.time()) + EXPIRY_S)},
            healthcheck={"test": ["NONE"]},
            host_config=host,
            use_config_proxy=False,
        )
        api.start(name)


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
