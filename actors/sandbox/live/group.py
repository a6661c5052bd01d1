"""The live containers of one sandbox, and the network that joins them, for every kind of sandbox.

With a `whole_root`, the agent's container is one of them, and each has an address of its own. Without, there are
only side services. They share one network namespace, `loopback`, in which the kind then runs each command:

    async with group.network_for(command):
        ...
"""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap.layout import HOSTNAME
from clawtree.actors.sandbox.live.process import Process
from clawtree.actors.sandbox.live.service import Service
from clawtree.actors.sandbox.live.started import LEAST_PROCESSES, Spec, Start, Started
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.startup import start_all, start_order
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import MAIN, Command, Environment, Exit, Files, Limit, Startup


class Group:
    """The live containers of one sandbox. Call `close` also if `open` fails."""

    def __init__(self, start: Start, environment: Environment, settings: SandboxSettings) -> None:
        self._start = start
        self._environment = environment
        self._settings = settings
        self._members = dict(environment.services)
        if environment.whole_root:
            self._members[MAIN] = environment
        self._startups = {name: member.startup or Startup() for name, member in self._members.items()}
        self._services: dict[str, Service] = {}
        self._gateway: Gateway | None = None
        self._stack = AsyncExitStack()
        self._process: Process | None = None
        self.workdir = "/"
        """The workspace's path, once the group is open."""

    @property
    def loopback(self) -> Started | None:
        """The container whose network namespace all others share, in a sandbox without a `whole_root`."""
        if self._environment.whole_root or not self._services:
            return None
        return next(iter(self._services.values())).started

    @property
    def main(self) -> Started:
        """The agent's container, in a sandbox with a `whole_root`."""
        return self._find(MAIN).started

    async def open(self, workdir: str, files: Files) -> None:
        """Start every container, and return once all are healthy. A `whole_root` gets `files` in its workspace."""
        scratch.require_inside(files)
        self.workdir = workdir
        reaches_out = self._environment.network_during(None, self._settings.network)
        is_phased = self._environment.phased_network and self._settings.network
        if reaches_out or is_phased or len(self._members) > 1:
            self._gateway = await self._stack.enter_async_context(Gateway(self._policy(None)))
        # Every process 1 is up before any of the task's code runs, which could change a shared volume under it.
        for name in start_order(self._startups):
            await self._create(name)
        await start_all(self._startups, lambda name: self._begin(name, files))

    async def run(self, command: Command) -> Exit:
        """Run a command in the container that it names."""
        service = self._find(command.service)
        workdir = self.workdir
        if command.service != MAIN:
            workdir = service.workdir
            command = Command(command.argv, command.env, user=command.user, timeout_s=command.timeout_s)
        if missing := command.mounts.items() - self._environment.mounts.items():
            raise Fault("sandbox", f"its container was started without the folder {min(missing)[1]}")
        self._process = Process(command)
        try:
            async with self.network_for(command):
                result = await service.run(self._process, command, workdir)
        finally:
            self._process = None
            for each in self._services.values():  # An agent can change a service through its port.
                each.container.is_touched = True
        return replace(result, limit=await self.broken_limit() or result.limit)

    @asynccontextmanager
    async def network_for(self, command: Command) -> AsyncIterator[None]:
        """Give the sandbox a command's own network, and then the environment's again."""
        if self._gateway is None:
            yield
            return
        await self._gateway.set_policy(self._policy(command))
        try:
            yield
        finally:
            await self._gateway.set_policy(self._policy(None))
        self._gateway.require_alive()

    async def broken_limit(self) -> Limit | None:
        """Return the limit that one of the containers has broken. Raise `Fault` if one was killed from outside."""
        for service in self._services.values():
            await service.exit_code()
            if limit := await service.broken_limit():
                return limit
        return None

    def stop(self, limit: Limit) -> None:
        """End the running command, as having reached a limit."""
        if self._process:
            self._process.stop(limit)

    def running_s(self) -> float:
        return self._process.running_s() if self._process else 0.0

    async def collect(self, max_bytes: int) -> tuple[Files, list[str]]:
        """Return the workspace of a `whole_root`, as `Sandboxes.collect` does."""
        files, left_out = await self.copy_out([self.workdir], max_bytes)
        relative = {posixpath.relpath(path, self.workdir): file for path, file in files.items()}
        relative.pop(".", None)
        return relative, [posixpath.relpath(path, self.workdir) for path in left_out]

    async def copy_out(self, paths: Sequence[str], max_bytes: int, service: str = MAIN) -> tuple[Files, list[str]]:
        return await self._find(service).container.read([posixpath.normpath(path) for path in paths], max_bytes)

    async def copy_in(self, files: Files) -> None:
        await self._find(MAIN).container.write(files)

    async def close(self) -> None:
        await asyncio.shield(self._stack.aclose())

    async def _create(self, name: str) -> None:
        member = self._members[name]
        shared = self._startups[name].network_of
        spec = Spec(
            name,
            hostname=name if self._environment.whole_root and name != MAIN else HOSTNAME,
            environment=member,
            memory_mb=member.memory_mb or self._settings.memory_mb,
            cpus=member.cpus or self._settings.cpus,
            processes=max(self._settings.processes, LEAST_PROCESSES),
            volumes=self._environment.volumes,
            network_of=self._services[shared].started if shared else self.loopback,
            networked=self._gateway is not None,
        )
        started = await self._start(spec)
        service = Service(spec, started, self._settings)
        self._stack.push_async_callback(service.close)
        self._services[name] = service
        if self._gateway and spec.network_of is None:
            if started.pid:
                await self._gateway.attach(started.pid, self._names_of(name))
            else:
                await self._gateway.attach_with(started.container.open_device, self._names_of(name))

    async def _begin(self, name: str, files: Files) -> Service:
        service = self._services[name]
        if name != MAIN:
            await service.begin()
            return service
        if self._environment.image_workdir:
            self.workdir = self._startups[MAIN].workdir or service.started.image.workdir or self.workdir
        await service.begin(self.workdir, files)
        return service

    def _names_of(self, holder: str) -> list[str]:
        """Return the names of all containers in one's network namespace."""
        names = []
        for name, startup in self._startups.items():
            if name == holder or not self._environment.whole_root:
                names += [name, *startup.names]
            elif startup.network_of == holder:
                names += self._names_of(name)
        return names

    def _policy(self, command: Command | None) -> Policy:
        return Policy.for_network(self._settings, self._environment.network_during(command, self._settings.network))

    def _find(self, name: str) -> Service:
        if name not in self._services:
            raise Fault("sandbox", f"it has no live container named {name}")
        return self._services[name]
