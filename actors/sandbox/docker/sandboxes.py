"""Sandboxes on the node's Docker engine.

A `whole_root` and each side service are one container, from `create` to `destroy`. Any other command gets a container
of its own, on a read-only image that needs bash, coreutils and `find`. There the image's entry point and user are not
used, its `VOLUME`s are fresh for each command, and one within a writable folder is refused.
"""

import asyncio
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from docker.types import Mount

from clawtree.actors.sandbox.bubblewrap.layout import command_variables, etc_files
from clawtree.actors.sandbox.docker.containers import Blueprint, Containers
from clawtree.actors.sandbox.docker.daemon import EXPIRY_S, Daemon
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.docker.images import DockerStore
from clawtree.actors.sandbox.docker.live import DockerStarted
from clawtree.actors.sandbox.docker.volumes import Volumes
from clawtree.actors.sandbox.host_sandboxes import HostSandbox
from clawtree.actors.sandbox.images.image import Image, Packages
from clawtree.actors.sandbox.images.provider import Images
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch
from clawtree.actors.sandbox.limits.limiter import resource_limits
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.live.process import Ids, Order, Process
from clawtree.actors.sandbox.live.sandboxes import LiveSandboxes
from clawtree.actors.sandbox.live.started import Spec, Started
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.settings import DEFAULT_IMAGE, SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON, Command, Environment, Exit, Files, Startup


@dataclass
class _Held:
    """What one sandbox holds on the engine, besides its containers."""

    volumes: Volumes
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    fresh_root: tuple[Image, Packages | None] | None = None
    """What its commands run on, if it has no `whole_root`."""


class Docker(LiveSandboxes):
    """Sandboxes whose commands run in containers."""

    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = ()) -> None:
        syscall_filter()  # A node without libseccomp is refused here, and not at its first command.
        hidden = list(hidden)
        self._daemon = Daemon()
        super().__init__(etc_files(*self._daemon.user), settings, hidden)
        self._layer_disk = self._disk
        """The watch on Docker's own disk, which holds what live containers write."""
        if os.path.exists(self._daemon.folder):
            self._layer_disk = DiskWatch(self._daemon.folder, settings.disk_mb)
        self._images = Images(DockerStore(self._daemon, settings), settings, partial(type(self), hidden=hidden))
        self._containers = Containers(self._daemon, self._root / "containers")
        self._held: dict[Path, _Held] = {}
        self._swept_at = -float("inf")

    async def prefetch(self, environment: Environment) -> None:
        self._images.prefetch(environment)

    async def close(self) -> None:
        await super().close()
        await self._images.close()
        self._layer_disk.close()
        self._daemon.close()

    async def _prepare_environment(self, environment: Environment) -> Environment:
        if time.monotonic() > self._swept_at + EXPIRY_S:
            self._swept_at = time.monotonic()
            await self._daemon.call(self._daemon.remove_expired)
        if environment.services:
            self._images.prefetch(environment)
        return environment

    async def _write_workspace(self, sandbox: HostSandbox, files: Files) -> None:
        held = _Held(Volumes(self._daemon))
        self._held[sandbox.folder] = held
        if not sandbox.environment.whole_root:
            held.fresh_root = await self._acquire(sandbox.environment, held.stack)
        await super()._write_workspace(sandbox, files)

    async def _remove(self, sandbox: HostSandbox) -> None:
        try:
            await super()._remove(sandbox)
        finally:
            if held := self._held.pop(sandbox.folder, None):
                await held.stack.aclose()
                with suppress(Fault):
                    await self._daemon.call(held.volumes.remove)

    async def _acquire(self, environment: Environment, stack: AsyncExitStack) -> tuple[Image, Packages | None]:
        """Return an environment's image and packages, which the cache keeps until `stack` closes."""
        if not environment.build:
            environment = replace(environment, image=environment.image or self._settings.image or DEFAULT_IMAGE)
        image = await self._images.acquire(environment)
        stack.callback(image.release)
        if not environment.requirements:
            return image, None
        packages = await self._images.packages(environment)
        stack.callback(packages.release)
        return image, packages

    async def _start(self, sandbox: HostSandbox, spec: Spec) -> Started:
        async with AsyncExitStack() as stack:
            image, packages = await self._acquire(spec.environment, stack)
            await self._layer_disk.wait_for_room()
            volumes = self._held[sandbox.folder].volumes
            blueprint = Blueprint(
                image.id,
                spec.memory_mb,
                spec.processes,
                spec.cpus,
                writable=await self._daemon.call(volumes.mounts, spec.environment.startup or Startup(), spec.volumes),
                readonly=await asyncio.to_thread(self._node_folders, spec.environment.mounts, packages),
                live=True,
                hostname=spec.hostname,
                network_of=_name_of(spec.network_of),
                networked=spec.networked and spec.network_of is None,
            )
            running = await stack.enter_async_context(self._containers.running(blueprint))
            return DockerStarted(
                self._daemon,
                running.name,
                running.container,
                image,
                packages,
                python=host_python().argv,
                disk=self._layer_disk,
                meter=await self._daemon.call(self._daemon.disk_meter, running.name),
                stack=stack.pop_all(),
            )

    async def _execute_fresh(self, sandbox: HostSandbox, command: Command, loopback: Started | None) -> Exit:
        process = Process(command)
        sandbox.stop = process.stop
        fresh_root = self._held[sandbox.folder].fresh_root
        assert fresh_root
        network = sandbox.environment.network_during(command, self._settings.network)
        blueprint = await asyncio.to_thread(self._fresh_blueprint, sandbox, command, *fresh_root)
        blueprint = replace(blueprint, network_of=_name_of(loopback), networked=bool(network) and loopback is None)
        order = self._fresh_order(sandbox, command, *fresh_root)
        async with AsyncExitStack() as stack:
            gateway = None
            if blueprint.networked:
                gateway = await stack.enter_async_context(Gateway(Policy.for_network(self._settings, network)))
            container = (await stack.enter_async_context(self._containers.running(blueprint))).container
            if gateway:
                await gateway.attach_with(container.open_device)
            sandbox.started_at = time.monotonic()
            footprint = sandbox.footprint(container.meter.processes, process.stop)
            result = await self._disk.run(footprint, partial(process.run, container, order))
            if gateway:
                gateway.require_alive()
            return result

    def _fresh_blueprint(
        self, sandbox: HostSandbox, command: Command, image: Image, packages: Packages | None
    ) -> Blueprint:
        writable, readonly = self._prepare_root(sandbox, command)
        for volume in image.volumes:
            if any(str(parent) in writable for parent in PurePosixPath(volume).parents):
                raise Fault(
                    "sandbox", f"the image's VOLUME {volume} would leave root's files in the agent's; remove it"
                )
        return Blueprint(
            image.id,
            sandbox.environment.memory_mb or self._settings.memory_mb,
            self._settings.processes,
            sandbox.environment.cpus or self._settings.cpus,
            writable=[Mount(inside, str(outside), "bind") for inside, outside in writable.items()],
            readonly=readonly | self._node_folders(command.mounts, packages),
        )

    def _fresh_order(self, sandbox: HostSandbox, command: Command, image: Image, packages: Packages | None) -> Order:
        variables = command_variables({**image.variables, **sandbox.environment.variables}, command.env)
        program, *arguments = command.argv
        return Order(
            [*host_python().argv, *arguments] if program == PYTHON else command.argv,
            packages.added_to(variables) if packages else variables,
            sandbox.workdir,
            Ids(*self._daemon.user),
            seccomp=syscall_filter(),
            rlimits=resource_limits(self._settings, own_user_namespace=False),
            privileged=False,
            ends_all=True,
            output_mb=self._settings.output_mb,
        )

    def _node_folders(self, mounts: Mapping[str, str], packages: Packages | None) -> dict[str, Path]:
        """Return the read-only mounts of the node's folders, with the empty ones that cover their hidden parts."""
        folders = {inside: Path(outside) for inside, outside in mounts.items()}
        covers = self._hidden.covers(folders | host_python().mounts, mounts.values(), self._blanks, system=False)
        if packages:
            folders[packages.INSIDE] = packages.folder
        return folders | covers


def _name_of(started: Started | None) -> str | None:
    return started.name if isinstance(started, DockerStarted) else None
