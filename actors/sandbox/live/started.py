"""The one thing that a kind of sandbox supplies for live containers: a way to start one."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from clawtree.actors.sandbox.images.image import Image
from clawtree.actors.sandbox.limits.disk_usage import Space
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.core.sandboxing import Environment, Files

LEAST_PROCESSES = 4096
"""The fewest processes and threads that a live container may have, since real builds need far more than a harness."""


@dataclass(frozen=True)
class Spec:
    """One container to start, with a writable root and a process 1 that runs `program.init_arguments`.

    Its /etc/resolv.conf is the network's `RESOLV_CONF`. Its /etc/hosts gives `sandbox` the loopback address, and
    leaves a service's own name to the gateway.
    """

    name: str
    """The service's name, or `MAIN`."""
    hostname: str
    environment: Environment
    """The container's own image, `requirements` and `mounts`, and in `startup` its `volumes`."""
    memory_mb: int
    cpus: float | None
    processes: int
    volumes: Mapping[str, Files] = field(default_factory=dict)
    """What each of the sandbox's volumes starts with."""
    network_of: "Started | None" = None
    """The container whose network namespace it joins. Otherwise it gets a new one, with only loopback."""
    networked: bool = False
    """Whether it will be attached to a gateway."""


class Started(Protocol):
    """A container that has been started and guarded, in which nothing else runs yet."""

    container: LiveContainer
    image: Image
    """The container's image. The default root is an `Image` with an empty `config`."""
    pid: int | None
    """The node's id of its process 1. If this is `None`, that process makes the network device itself."""
    python: list[str]
    """The command that stands for `PYTHON` in it."""
    disk: DiskWatch
    """The watch on the disk that it writes to."""

    def variables(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """Return a command's whole environment, with what the container's `requirements` add."""

    def measure(self, processes: list[Path], ceiling: Space) -> Space:
        """Return what its root and volumes hold, as `Footprint.measure` does."""

    async def changes(self) -> Collection[str]:
        """Return the absolute paths that were added, changed or deleted since its start, with their folders."""

    async def originals(self, paths: Collection[str]) -> Files:
        """Return what its image has at and below absolute paths. A path that is a link stays one."""

    async def close(self) -> None:
        """End it, and remove all that it holds."""


Start = Callable[[Spec], Awaitable[Started]]
