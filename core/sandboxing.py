"""The contract of a sandbox: a workspace, and commands that each run on a fresh root around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

HOME = "/root"
PATH = "/usr/local/bin:/usr/bin:/bin"
PYTHON = "/usr/bin/python3"
PROXY_PORT = 8377
"""Every sandbox reaches its proxy replica on this loopback port."""

Limit = Literal["time", "memory", "processes", "output"]


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


Files = Mapping[str, File | None]
"""By relative path. `None` is an empty folder."""


@dataclass(frozen=True)
class Environment:
    """What a task needs beyond the run's default sandbox."""

    image: str | None = None
    build: Files = field(default_factory=dict)
    """A `Dockerfile` with its context, in place of `image`."""
    network: bool = False


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes = b""
    home: Files = field(default_factory=dict)
    """Written into `HOME`, where the command may change them."""
    folders: Mapping[str, Files] = field(default_factory=dict)
    """Read-only folders, by their path in the sandbox. They replace whatever is there."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """Read-only folders of the sandbox's node, by their path in the sandbox."""
    proxy: tuple[str, int] | None = None
    """Where `PROXY_PORT` leads."""
    timeout_s: float | None = None


@dataclass(frozen=True)
class Exit:
    code: int
    stdout: str
    stderr: str
    """Both streams are cut to their last part."""
    limit: Limit | None = None
    """The limit that ended the command."""


class Sandboxes(Protocol):
    """Each method raises `Fault` when the sandbox itself fails."""

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        """Make a workspace that commands see at `workdir`, and return its id."""

    async def run(self, box: str, command: Command) -> Exit:
        """Return once the command and every process that it started are gone."""

    async def running_s(self, box: str) -> float:
        """How long the present command has run, without its wait for a start."""

    async def interrupt(self, box: str) -> None:
        """End the running command, as having reached its time limit."""

    async def destroy(self, box: str) -> None: ...
