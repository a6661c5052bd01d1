"""The sandboxes that need no daemon and no root, on the node's system programs or on an unpacked image."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.bubblewrap import image_files, layout
from clawtree.actors.sandbox.bubblewrap.ids import id_map
from clawtree.actors.sandbox.bubblewrap.live import StartedRoot, new_container_folder, volume_mounts
from clawtree.actors.sandbox.bubblewrap.live_root import LiveRoot, RootSpec, Runtime
from clawtree.actors.sandbox.bubblewrap.plan import root_plan
from clawtree.actors.sandbox.bubblewrap.process import Launch, SandboxProcess
from clawtree.actors.sandbox.bubblewrap.roots import Root, Roots, node_mounts
from clawtree.actors.sandbox.docker.host_python import host_python
from clawtree.actors.sandbox.host_sandboxes import HostSandbox
from clawtree.actors.sandbox.limits.enforcement import Enforcement
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.live.sandboxes import LiveSandboxes
from clawtree.actors.sandbox.live.started import Spec, Started
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.audit.permissions import why_real_users
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import MAIN, PYTHON, Command, Environment, Exit, Files

LEAST_PARALLEL_STARTS = 4
_RUNTIME = "/opt/clawtree"
_TESTS = "/tests"


class Bubblewrap(LiveSandboxes):
    """Sandboxes in namespaces of their own. bubblewrap gives a command a fresh root, and a keeper a live one.

    Memory and processes are limited by a cgroup where one can be made, and otherwise by the watchdog.
    """

    def __init__(self, settings: SandboxSettings, hidden: Iterable[Path] = (), *, use_cgroups: bool = True) -> None:
        syscall_filter()  # A node without libseccomp is refused here, and not at its first command.
        hidden = list(hidden)
        super().__init__(layout.etc_files(layout.UID, layout.UID), settings, hidden)
        for orphan in temp_folders.orphans(self._root.parent):  # What subordinate ids own has outlived the sweep.
            image_files.remove(orphan)
        scratch.write_files(self._root / "networked", layout.NETWORKED_ETC)
        self._program = shutil.which("bwrap") or "bwrap"
        self._enforcement = Enforcement(use_cgroups)
        self._roots = Roots(self._root, settings, partial(Bubblewrap, hidden=hidden))
        self._fresh_roots: dict[str, Root] = {}
        """The root of each sandbox that is no live container."""
        self._starts = asyncio.Semaphore(max(LEAST_PARALLEL_STARTS, len(os.sched_getaffinity(0))))
        """The queue for a burst of starts, in which no time limit runs."""
        self._running: dict[str, SandboxProcess] = {}
        self._runtime: Runtime | None = None
        self._writing_runtime = asyncio.Lock()

    async def prefetch(self, environment: Environment) -> None:
        self._roots.prefetch(environment)

    async def running_s(self, sandbox_id: str) -> float:
        process = self._running.get(sandbox_id)
        return process.running_s() if process else await super().running_s(sandbox_id)

    async def close(self) -> None:
        await super().close()
        await self._roots.close()

    async def _prepare_environment(self, environment: Environment) -> Environment:
        return environment

    async def _write_workspace(self, sandbox: HostSandbox, files: Files) -> None:
        if not sandbox.environment.whole_root:
            self._fresh_roots[sandbox.folder.name] = await self._roots.acquire(sandbox.environment, live=False)
        await super()._write_workspace(sandbox, files)

    async def _remove(self, sandbox: HostSandbox) -> None:
        if root := self._fresh_roots.pop(sandbox.folder.name, None):
            root.release()
        await super()._remove(sandbox)
        if sandbox.folder.exists():
            await asyncio.to_thread(image_files.remove, sandbox.folder)

    async def _execute(self, sandbox: HostSandbox, command: Command) -> Exit:
        environment = sandbox.environment
        if environment.whole_root and id_map().emulated and (need := why_real_users(_tests_of(command, environment))):
            ways_out = "give this user subordinate ids, as `clawtree doctor` explains, or use sandbox=docker"
            raise Fault("sandbox", f"its tests {need}, which needs real users, and here they are emulated; {ways_out}")
        return await super()._execute(sandbox, command)

    async def _written_runtime(self) -> Runtime:
        async with self._writing_runtime:
            if self._runtime is None:
                folder = self._root / f"runtime-{secrets.token_hex(4)}"  # A cancelled attempt leaves its own.
                self._runtime = await asyncio.to_thread(Runtime, folder, _RUNTIME)
        return self._runtime

    async def _start(self, sandbox: HostSandbox, spec: Spec) -> Started:
        runtime = await self._written_runtime()
        async with AsyncExitStack() as undoing:
            root = await self._roots.acquire(spec.environment, live=True)
            undoing.callback(root.release)
            volumes, readonly = await volume_mounts(sandbox.folder, spec, root)
            readonly |= {inside: Path(outside) for inside, outside in spec.environment.mounts.items()}
            readonly |= root.mounts
            covers = await asyncio.to_thread(self._covers, readonly | runtime.mounts, spec.environment.mounts, root)
            readonly |= covers
            if root.on_node:
                readonly |= node_mounts(self._blanks / "folder")
            root_spec = RootSpec(
                new_container_folder(sandbox.folder),
                root.image.layers,
                runtime,
                limits=replace(self._settings, memory_mb=spec.memory_mb, cpus=spec.cpus, processes=spec.processes),
                hostname=spec.hostname,
                named_by_network=spec.networked and spec.name != MAIN,
                writable=volumes,
                readonly=readonly,
                covers=covers,
                neighbour=spec.network_of.pid if spec.network_of else None,
            )
            live = LiveRoot(root_spec, self._enforcement)
            undoing.push_async_callback(live.end)
            async with self._starts:
                await live.start()
            await live.container.guard()
            undoing.pop_all()
        return StartedRoot(live, root, runtime.python, volumes.values(), self._disk)

    async def _execute_fresh(self, sandbox: HostSandbox, command: Command, loopback: Started | None) -> Exit:
        environment = sandbox.environment
        root = self._fresh_roots[sandbox.folder.name]
        limits = replace(
            self._settings,
            memory_mb=environment.memory_mb or self._settings.memory_mb,
            cpus=environment.cpus or self._settings.cpus,
        )
        network = environment.network_during(command, self._settings.network)
        process = SandboxProcess(
            _on_root(command, environment, root), sandbox.workdir, self._enforcement.alarms, limits
        )
        self._running[sandbox.folder.name] = process
        sandbox.stop = process.stop
        async with AsyncExitStack() as stack:
            stack.callback(self._running.pop, sandbox.folder.name)
            starting = stack.enter_context(ExitStack())
            await self._starts.acquire()
            starting.callback(self._starts.release)
            if process.cancelled:
                return process.cancelled
            limiter = await stack.enter_async_context(self._enforcement.limiter(limits))
            neighbour = loopback.pid if loopback else None
            launch = await asyncio.to_thread(self._launch, sandbox, command, root, neighbour, bool(network))
            launch.cores = stack.enter_context(self._enforcement.cores.taken(limits.cpus))
            if network and not loopback:
                launch.gateway = await stack.enter_async_context(Gateway(Policy.for_network(limits, network)))
            run = partial(process.run, launch, limiter, on_start=starting.close)
            return await self._disk.run(sandbox.footprint(process.processes, process.stop), run)

    def _launch(
        self, sandbox: HostSandbox, command: Command, root: Root, neighbour: int | None, networked: bool
    ) -> Launch:
        """Make a command's fresh root, and return how to start bubblewrap on it. This blocks."""
        writable, readonly = self._prepare_root(sandbox, command)
        readonly |= root.mounts
        if networked or neighbour:
            readonly |= {f"/etc/{name}": self._root / "networked" / name for name in layout.NETWORKED_ETC}
        if neighbour:
            readonly["/etc/hosts"] = _hosts_with_services(sandbox)
        if not root.on_node:
            readonly |= host_python().mounts
        elif networked:
            readonly |= {path: Path(path) for path in layout.CERTIFICATES if os.path.exists(path)}
        readonly |= self._covers(readonly, command.mounts, root)

        if root.on_node:
            launch = Launch(self._program, layout.on_node(writable, readonly, own_network=not neighbour))
        else:
            launch = Launch(self._program, layout.on_image(host_python().argv, own_network=not neighbour))
        if neighbour or not root.on_node:
            launch.plan = root_plan(root.image.layers, writable, readonly)
            launch.plan |= {"neighbour": neighbour, "agent": layout.UID if layout.drops_root() else None}
        return launch

    def _covers(self, mounts: Mapping[str, Path], harness: Mapping[str, str], root: Root) -> dict[str, Path]:
        return self._hidden.covers(mounts, harness.values(), self._blanks, system=root.on_node)


def _on_root(command: Command, environment: Environment, root: Root) -> Command:
    """Return a command with all of its variables, and on an image with the node's Python for `PYTHON`."""
    variables = layout.command_variables({**root.image.variables, **environment.variables}, command.env)
    argv = list(command.argv)
    if argv[0] == PYTHON and not root.on_node:
        argv[:1] = host_python().argv
    return replace(command, argv=argv, env=root.variables(variables))


def _hosts_with_services(sandbox: HostSandbox) -> Path:
    """Write an /etc/hosts in which each service's name is that of the loopback, which it shares with the command."""
    services = sandbox.environment.services
    aliases = [name for service in services.values() if service.startup for name in service.startup.names]
    path = sandbox.folder / "root/hosts"
    path.write_text(f"127.0.0.1 localhost {layout.HOSTNAME} {' '.join([*services, *aliases])}\n")
    path.chmod(0o644)
    return path


def _tests_of(command: Command, environment: Environment) -> Files:
    """Return the tests that a command runs: those that it brings, or those that its image was built with."""
    if _TESTS in command.folders:
        return command.folders[_TESTS]
    return environment.build if f"{_TESTS}/test.sh" in command.argv else {}
