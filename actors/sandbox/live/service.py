"""One of a sandbox's live containers, the agent's or a side service: its entry point, its commands and its disk."""

import asyncio
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from clawtree.actors.sandbox.bubblewrap.layout import command_variables
from clawtree.actors.sandbox.images.image import DEFAULT_PATH
from clawtree.actors.sandbox.limits.disk_usage import ENDLESS
from clawtree.actors.sandbox.limits.disk_watch import Footprint
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.live.channel import ContainerKilled, Refused
from clawtree.actors.sandbox.live.container import User
from clawtree.actors.sandbox.live.glibc import lend_glibc
from clawtree.actors.sandbox.live.process import KILLED, NOT_STARTED, Ids, Order, Process
from clawtree.actors.sandbox.live.restoration import restore_tools
from clawtree.actors.sandbox.live.started import Spec, Started
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.actors.sandbox.startup import startup_argv
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import MAIN, PYTHON, Command, Exit, File, Files, HealthCheck, Limit, Startup

_HOSTS = "/etc/hosts"


class Service:
    """A started container. It follows the `Container` protocol of startup.py."""

    def __init__(self, spec: Spec, started: Started, settings: SandboxSettings) -> None:
        self.started = started
        self.container = started.container
        self._spec = spec
        self._settings = settings
        self._startup = spec.environment.startup or Startup(entrypoint=(), health=HealthCheck(()))
        self._user = self._startup.user or started.image.user
        self.workdir = self._startup.workdir or started.image.workdir or "/"
        self._entry_point: tuple[Process, asyncio.Task[Exit]] | None = None
        self._out_of_disk = asyncio.Event()
        self._disk_verdict: asyncio.Task[Exit] | None = None

    async def begin(self, workspace: str | None = None, files: Files | None = None) -> None:
        """Write its files, and those of the workspace if it has that, and start its entry point."""
        await self._write_startup_files()
        user = await self._own_user()
        if workspace:
            await self.container.write({posixpath.dirname(workspace): None})
            await self.container.write({workspace: None, **_below(workspace, files or {})}, (user.uid, user.gid))
        if self._spec.environment.mounts:  # A harness will run here.
            await lend_glibc(self.container, self.started.python)
        given = await asyncio.to_thread(self.started.measure, [], ENDLESS)
        footprint = Footprint(
            self.started.measure,
            given,
            self.container.meter.processes,
            lambda _: self._out_of_disk.set(),
            self._spec.environment.storage_mb,
        )
        self._disk_verdict = asyncio.create_task(self.started.disk.run(footprint, self._until_out_of_disk))
        if argv := startup_argv(self._startup, self.started.image.entrypoint, self.started.image.command):
            await self._launch(Command(argv), user)

    @property
    def health(self) -> HealthCheck | None:
        return self._startup.health or self.started.image.health

    async def succeeds(self, argv: Sequence[str], timeout_s: float) -> bool:
        command = Command(argv, timeout_s=timeout_s)
        order = self._order(command, await self._own_user(), self.workdir)
        self.container.is_touched = True  # The entry point may not have made the check's program yet.
        result = await Process(command).run(self.container, order)
        self.container.is_touched = False
        return result.code == 0 and not result.limit

    async def exit_code(self) -> int | None:
        if self._entry_point and self._entry_point[1].done():
            return self._entry_point[1].result().code
        return None

    async def output(self) -> str:
        return self._entry_point[0].output() if self._entry_point else ""

    async def run(self, process: Process, command: Command, workdir: str) -> Exit:
        if self._spec.name != MAIN and await self.exit_code() is not None:
            return Exit(NOT_STARTED, "", f"the service {self._spec.name} is not running")
        result = Exit(KILLED, "", "")
        if not self._out_of_disk.is_set():
            result = await self._run(process, command, workdir)
        try:
            self.started.disk.require_room()
        except Fault:
            self._out_of_disk.set()
        return replace(result, limit=await self.broken_limit() or result.limit)

    async def broken_limit(self) -> Limit | None:
        """Return `disk` if the container has passed that limit. Raise `Fault` if it was the node that ran short."""
        self.container.meter.oom_kills()
        if self._disk_verdict and (self._out_of_disk.is_set() or self._disk_verdict.done()):
            return (await asyncio.shield(self._disk_verdict)).limit
        return None

    async def close(self) -> None:
        tasks = [task for task in (self._disk_verdict, self._entry_point and self._entry_point[1]) if task]
        for task in tasks:
            task.cancel()
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            await self.started.close()

    async def _own_user(self) -> User:
        try:
            return await self.container.find_user(self._user)
        except Refused as refusal:
            raise Fault("sandbox", f"the service {self._spec.name} cannot start: {refusal}") from None

    async def _write_startup_files(self) -> None:
        startup = self._startup
        volumes = tuple(f"{path.rstrip('/')}/" for path in startup.volumes)
        own = {path: file for path, file in startup.files.items() if path.startswith(volumes) and _is_regular(file)}
        if own or startup.tmpfs:
            await self.container.mount(startup.tmpfs, own)
        written = {self.workdir: None, **{path: file for path, file in startup.files.items() if path not in own}}
        if startup.hosts:
            found, _ = await self.container.read([_HOSTS], max_bytes=1 << 20)
            lines = "".join(f"\n{address} {name}" for name, address in startup.hosts.items())
            written[_HOSTS] = File((found.get(_HOSTS) or File(b"")).data + f"{lines}\n".encode())
        await self.container.write(written)

    async def _run(self, process: Process, command: Command, workdir: str) -> Exit:
        try:
            user = await self.container.find_user(command.user or self._user)
            order = self._order(command, user, workdir)
            if command.restore and self.container.is_touched:
                await restore_tools(self.container, self.started, command.restore, order.variables["PATH"].split(":"))
            await self.container.write(_below(order.variables["HOME"], command.home), (user.uid, user.gid))
        except Refused as refusal:
            return process.not_started(self.container, refusal)
        except ContainerKilled as loss:
            return Exit(KILLED, "", "", await self.container.blame(loss))
        if self.container.damage:
            return process.not_started(self.container, self.container.damage)
        program, *arguments = command.argv
        argv = [*self.started.python, *arguments] if program == PYTHON else command.argv
        return await process.run(self.container, replace(order, argv=argv, output_mb=self._settings.output_mb))

    async def _launch(self, entry_point: Command, user: User) -> None:
        """Start the entry point, or raise `Fault`. A side service ends with it."""
        order = self._order(entry_point, user, self.workdir)
        order = replace(order, ends_all=self._spec.name != MAIN, in_background=True)
        process = Process(entry_point)
        running = asyncio.create_task(process.run(self.container, order))
        running.add_done_callback(lambda _: process.launched.set())
        self._entry_point = (process, running)
        await process.launched.wait()
        try:
            await self.exit_code()
        except Fault as fault:
            raise Fault(fault.boundary, f"the service {self._spec.name} cannot start: {fault.detail}") from None

    async def _until_out_of_disk(self) -> Exit:
        await self._out_of_disk.wait()
        with suppress(Fault):
            await self.container.kill_all()
        return Exit(KILLED, "", "", "disk")

    def _order(self, command: Command, user: User, workdir: str) -> Order:
        own = {"PATH": DEFAULT_PATH, "HOME": user.home, "HOSTNAME": self._spec.hostname}
        own |= {**self.started.image.variables, **self._spec.environment.variables}
        variables = {**own, **command.env}
        if self._spec.name == MAIN:
            variables = command_variables({"USER": user.name, **own}, {"HOME": own["HOME"], **command.env})
        return Order(
            command.argv,
            self.started.variables(variables),
            workdir,
            Ids(user.uid, user.gid, user.groups),
            seccomp=syscall_filter(live=True),
            rlimits=[("RLIMIT_CORE", 0)],
            folders={**command.folders, **{path: {} for path in command.writable}},
        )


def _is_regular(file: File | None) -> bool:
    return file is not None and not file.link


def _below(folder: str, files: Files) -> Files:
    return {posixpath.join(folder, name): file for name, file in files.items()}
