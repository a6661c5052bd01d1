"""One step of an image's build: a command in a container of its own, whose writable layer is kept."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.bubblewrap.ids import id_map
from clawtree.actors.sandbox.bubblewrap.live_root import LiveRoot, RootSpec, Runtime
from clawtree.actors.sandbox.images.image import DEFAULT_PATH
from clawtree.actors.sandbox.limits.enforcement import Enforcement
from clawtree.actors.sandbox.limits.syscall_filter import syscall_filter
from clawtree.actors.sandbox.live.channel import Refused
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.actors.sandbox.live.process import NOT_STARTED, Ids, Order, Process
from clawtree.actors.sandbox.live.started import LEAST_PROCESSES
from clawtree.actors.sandbox.network.gateway import Gateway
from clawtree.actors.sandbox.network.policy import Policy
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import PYTHON, Command, Exit, Network

LEAST_MEMORY_MB = 8192
_RUNTIME = "/dev/.clawtree"
"""Out of the way of a step such as `chown -R app /opt`."""


@dataclass(frozen=True)
class Step:
    """A command on an image. If its program is `PYTHON`, it gets the node's."""

    layers: Sequence[Path]
    into: Path
    """The folder that the new layer becomes. It must not exist."""
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = "/"
    mounts: Mapping[str, Path] = field(default_factory=dict)
    caches: Mapping[str, Path] = field(default_factory=dict)
    """The node's read-only and writable files and folders, by their path in the image."""
    network: Network = field(default_factory=Network)
    timeout_s: float | None = None
    on_output: Callable[[bytes], object] = lambda _: None
    """A function that gets all that it prints, in order."""


@dataclass(frozen=True)
class StepResult:
    exit: Exit
    layers: list[Path]
    """The step's layers and the new one. On a node without overlays, the new one is whole and stands alone."""


async def run_step(step: Step, settings: SandboxSettings) -> StepResult:
    """Run a step. Cancelling the call kills it."""
    folder = step.into.with_name(f"{step.into.name}-{secrets.token_hex(4)}")
    limits = replace(
        settings,
        memory_mb=max(settings.memory_mb, LEAST_MEMORY_MB),
        processes=max(settings.processes, LEAST_PROCESSES),
        cpus=None,
    )
    try:
        folder.mkdir()
        runtime = await asyncio.to_thread(Runtime, folder / "runtime", _RUNTIME)
        for path in step.caches.values():
            id_map().give_to_root(path)
        spec = RootSpec(
            folder / "root", step.layers, runtime, limits, writable=step.caches, readonly=step.mounts, tidy=True
        )
        live = LiveRoot(spec, Enforcement())
        async with AsyncExitStack() as stack:
            stack.push_async_callback(live.end)
            await live.start()
            if step.network:
                gateway = await stack.enter_async_context(Gateway(Policy.for_network(settings, step.network)))
                await gateway.attach(live.pid)
            result = await _run(step, live.container, runtime)
            if step.network:
                gateway.require_alive()
        await image_files.move(live.upper, step.into)
    except OSError as error:
        raise Fault("sandbox", f"a step of its image's build could not run: {error}") from None
    finally:
        await asyncio.shield(asyncio.to_thread(image_files.remove, folder))
    return StepResult(result, [step.into] if live.copied_at_ns else [*step.layers, step.into])


async def _run(step: Step, container: LiveContainer, runtime: Runtime) -> Exit:
    container.is_touched = True  # A program that cannot start is the Dockerfile's doing.
    try:
        user = await container.find_user(step.user)
    except Refused as refusal:
        return Exit(NOT_STARTED, "", str(refusal))
    argv = list(step.argv)
    if argv[0] == PYTHON:
        argv[:1] = runtime.python
    order = Order(
        argv,
        {"PATH": DEFAULT_PATH, "HOME": user.home, **step.env},
        step.workdir,
        Ids(user.uid, user.gid, user.groups),
        syscall_filter(live=True),
        rlimits=[("RLIMIT_CORE", 0)],
        ends_all=True,
        on_output=step.on_output,
    )
    return await Process(Command(step.argv, timeout_s=step.timeout_s)).run(container, order)
