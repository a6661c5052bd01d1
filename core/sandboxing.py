"""The contract of a sandbox: a workspace, and commands that run one at a time on a root around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

HOME = "/root"
PATH = "/usr/local/bin:/usr/bin:/bin"
PYTHON = "/usr/bin/python3"
PROXY_PORT = 8377
"""Every sandbox reaches its proxy replica on this loopback port."""

Limit = Literal["time", "memory", "processes", "disk", "output"]
BREAKING_LIMITS: tuple[Limit, ...] = ("memory", "processes", "disk")
"""An agent that passes one of these has broken its sandbox, and scores 0."""


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False
    link: bool = False
    """A symbolic link, whose target is `data`."""


Files = Mapping[str, File | None]
"""By relative path. `None` is an empty folder."""


@dataclass(frozen=True)
class Environment:
    """What a task needs beyond the run's default sandbox."""

    image: str | None = None
    build: Files = field(default_factory=dict)
    """A `Dockerfile` with its context, in place of `image`."""
    network: bool = False
    wants_network: bool = False
    """It runs without one, and gets one where the run allows that."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """For every command, on top of the image's."""
    whole_root: bool = False
    """Under Docker, commands run as root, and each finds the whole root as the one before left it. The workspace
    starts as what the image has there, with the box's files on top."""
    image_workdir: bool = False
    """With `whole_root`, the image's own WORKDIR is the workspace, if it has one."""
    optional_image: bool = False
    """The box's files and `variables` are all that `build` adds to its base, so it can run without Docker."""


@dataclass(frozen=True)
class Restore:
    """What a command on a `whole_root` gets back from the image: the usual tools, shared libraries and Python."""

    programs: frozenset[str] = frozenset()
    """The names of further programs."""
    spared: frozenset[str] = frozenset()
    """Absolute paths that stay as earlier commands left them, with all that they hold."""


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
    writable: Sequence[str] = ()
    """Empty folders outside the workspace, which last for this command."""
    proxy: tuple[str, int] | None = None
    """Where `PROXY_PORT` leads."""
    any_caller: bool = False
    """Whether every process may use the proxy. Otherwise only the harness's own may."""
    timeout_s: float | None = None
    resumes: bool = False
    """It finds `HOME` and `/tmp` as the last command left them, unless something is mounted within."""
    whole_output: bool = False
    """Keep all of its standard output, up to the sandbox's limit."""
    restore: Restore | None = None


@dataclass(frozen=True)
class Exit:
    code: int
    stdout: str
    stderr: str
    """Both streams are cut to their last part, unless the command asks for its `whole_output`."""
    limit: Limit | None = None
    """The limit that ended the command."""
    refused_caller: bool = False
    """Whether a process other than the harness tried to call the model."""


class Sandboxes(Protocol):
    """Each method raises `Fault` when the sandbox itself fails."""

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        """Make a workspace that commands see at `workdir`, and return its id."""

    async def run(self, box: str, command: Command) -> Exit:
        """Return once the command and every process that it started are gone."""

    async def collect(self, box: str, max_bytes: int) -> tuple[Files, list[str]]:
        """The workspace between commands, smallest files first, and the paths that did not fit."""

    async def peek(self, box: str, paths: Sequence[str], max_bytes: int) -> Files:
        """Those of the paths that exist, each with the start of its content. A command may be running."""

    async def edit(self, box: str, removed: Sequence[str], written: Files) -> None:
        """Remove, and then write in place of whatever is in the way. A command may be running.

        Neither this, `peek` nor `digest` follows a link, or works on a `whole_root`.
        """

    async def digest(self, box: str) -> str:
        """Equal for equal workspaces, and empty for one that is too large to read. A command may be running."""

    async def running_s(self, box: str) -> float:
        """How long the present command has run, without its wait for a start."""

    async def interrupt(self, box: str) -> None:
        """End the running command, as having reached its time limit."""

    async def destroy(self, box: str) -> None: ...

    async def close(self) -> None:
        """Destroy every workspace that is left."""
