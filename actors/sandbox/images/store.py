"""The contract of a store, which is the part of the image cache that differs between kinds of sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from clawtree.actors.sandbox.images.cache import Cache, Lease
from clawtree.actors.sandbox.images.index import Entry
from clawtree.actors.sandbox.settings import SandboxSettings

SCRATCH = "scratch"
"""The name of the empty image."""
TIMED_OUT = "ran out of time"


def step_settings(settings: SandboxSettings) -> SandboxSettings:
    """Return the settings of build steps and package installs, which need more room than an agent is given."""
    return replace(
        settings,
        network=settings.images.build_network,
        cpus=None,
        memory_mb=max(settings.memory_mb, 16384),
        processes=max(settings.processes, 4096),
        output_mb=max(settings.output_mb, 1024),
        disk_mb=max(settings.disk_mb, 65536),
        file_mb=max(settings.file_mb, 65536),
    )


@dataclass(frozen=True)
class Step:
    """One untrusted command of a build. If its program is `core.sandboxing.PYTHON`, it gets the node's."""

    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = "/"
    network: bool = False
    """Whether it reaches the public internet and `sandbox.network_allow`."""
    readonly: Mapping[str, Path] = field(default_factory=dict)
    writable: Mapping[str, Path] = field(default_factory=dict)
    """The node's files and folders that it sees, by their path in the image."""
    timeout_s: float = 3600
    kept: bool = True
    """Whether what it writes on the root becomes a layer."""


@dataclass(frozen=True)
class StepResult:
    """How a step ended."""

    failure: str
    """Why it failed, such as `TIMED_OUT`, or nothing if it did not."""
    output: str
    entry: Entry | None = None
    """The image that a kept step made."""


class Store(Protocol):
    """The place where images are: folders of layers, or a Docker engine.

    An image's entry has `id` in its data, which changes with its content, and maybe `layers`. A base also has `config`.
    """

    default_image: str | None
    """The image of environments that name none, unless they run on the node's programs."""
    disk: Path | None
    """A folder on the disk that the images fill, unless that is the cache's own."""

    @property
    def name(self) -> str:
        """The name of its cache's folder."""

    async def base(self, name: str, platform: str, cache: Cache, lease: Lease) -> Entry:
        """Return the image of a registry, of an archive, or `SCRATCH`. Raise `FetchFailed` if there is none."""

    async def run(self, parent: Entry, step: Step, key: str, folder: Path) -> StepResult:
        """Run a step on an image, for the claimed entry of this key and folder. Cancelling the call kills the step."""

    async def is_whole(self, entry: Entry, folder: Path) -> bool:
        """Return whether an entry is still there, which it is not if a user has cleaned up."""

    async def remove(self, key: str, folder: Path) -> None:
        """Remove whatever exists of an entry, or raise `Fault` or `OSError`."""
