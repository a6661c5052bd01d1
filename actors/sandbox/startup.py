"""Starting a sandbox's containers in Compose's order, and waiting until they are healthy, for any kind of sandbox."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Protocol

from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HEALTH_POLL_S, Condition, HealthCheck, Startup

COMPLETION_TIMEOUT_S = 600


class Container(Protocol):
    """A container that has been started."""

    @property
    def health(self) -> HealthCheck | None:
        """The check of its `Startup`, or else its image's HEALTHCHECK."""

    async def succeeds(self, argv: Sequence[str], timeout_s: float) -> bool:
        """Run a command in the container, and return whether it exited with 0 in time."""

    async def exit_code(self) -> int | None:
        """Return the exit code of its entry point, or `None` while that runs."""

    async def output(self) -> str:
        """Return the end of what its entry point has printed."""


def startup_argv(startup: Startup, image_entrypoint: Sequence[str], image_command: Sequence[str]) -> list[str]:
    """Return the command line with which a container starts, by Docker's rules."""
    if startup.entrypoint is not None:
        return [*startup.entrypoint, *(startup.command or ())]
    return [*image_entrypoint, *(image_command if startup.command is None else startup.command)]


def start_order(startups: Mapping[str, Startup]) -> list[str]:
    """Return the containers' names, each after those that it needs."""
    needed = {name: [*one.depends_on, *filter(None, [one.network_of])] for name, one in startups.items()}
    return list(TopologicalSorter(needed).static_order())


async def start_all(startups: Mapping[str, Startup], start: Callable[[str], Awaitable[Container]]) -> None:
    """Start each container by name once those that it depends on are ready, and wait until all are healthy."""
    started: dict[str, Container] = {}
    healthy: set[str] = set()

    async def wait_for(name: str, condition: Condition) -> None:
        if condition == "completed":
            await _wait_for_completion(name, started[name])
        elif condition == "healthy" and name not in healthy:
            await _wait_for_health(name, started[name])
            healthy.add(name)

    for name in start_order(startups):
        for other, condition in startups[name].depends_on.items():
            await wait_for(other, condition)
        started[name] = await start(name)
    for name in started:
        await wait_for(name, "healthy")


async def _wait_for_health(name: str, container: Container) -> None:
    check = container.health
    if not (check and check.argv):
        return

    async def succeeds() -> bool:
        if await container.succeeds(check.argv, check.timeout_s):
            return True
        if (code := await container.exit_code()) is not None:
            raise await _fault(name, container, f"exited with {code} before it was healthy")
        return False

    if not await check.passes(succeeds):
        raise await _fault(name, container, "did not become healthy")


async def _wait_for_completion(name: str, container: Container) -> None:
    deadline = time.monotonic() + COMPLETION_TIMEOUT_S
    while (code := await container.exit_code()) is None:
        if time.monotonic() > deadline:
            raise await _fault(name, container, f"did not end within {COMPLETION_TIMEOUT_S} s")
        await asyncio.sleep(HEALTH_POLL_S)
    if code:
        raise await _fault(name, container, f"exited with {code}")


async def _fault(name: str, container: Container, what: str) -> Fault:
    output = (await container.output()).strip()[-1000:]
    return Fault("sandbox", f"the service {name} {what}; it printed: {output or 'nothing'}")
