"""The contract of a sandbox: a workspace, and commands that run in isolation around it, one at a time.

A sandbox is known by its id, and one `Sandboxes` object holds many. All that goes in or comes out is a value: `Files`,
a `Command` or an `Exit`. No caller sees where a workspace is kept, so it may be a folder on the node, a container's
layer, or a machine at a hosting service. One rollout makes these calls:

    sandbox_id = await sandboxes.create("/workspace", task.files, task.environment)
    await sandboxes.run(sandbox_id, harness_command)  # Meanwhile: running_s, peek, edit, digest and interrupt.
    await sandboxes.collect(sandbox_id, max_bytes)
    await sandboxes.run(sandbox_id, checker_command)
    await sandboxes.destroy(sandbox_id)

"The node" is the machine whose process holds the `Sandboxes` object. actors/sandbox/kinds.py lists the kinds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

HOME = "/root"
PATH = "/usr/local/bin:/usr/bin:/bin"
PYTHON = "/usr/bin/python3"
"""A command whose program is this gets a Python 3, even where its image has none."""
PROXY_PORT = 8377
"""Every sandbox reaches its proxy replica on this loopback port."""

Limit = Literal["time", "memory", "processes", "disk", "output"]
BREAKING_LIMITS: tuple[Limit, ...] = ("memory", "processes", "disk")
"""An agent that passes one of these has broken its sandbox, and scores 0."""


@dataclass(frozen=True)
class File:
    """A file's content, or a symbolic link."""

    data: bytes
    executable: bool = False
    link: bool = False
    """Whether this is a symbolic link, whose target is `data`."""


Files = Mapping[str, File | None]
"""A folder's content, by relative path. `None` is an empty folder."""


@dataclass(frozen=True)
class Environment:
    """What a task needs beyond the run's default sandbox."""

    image: str | None = None
    build: Files = field(default_factory=dict)
    """A `Dockerfile` with its context, in place of `image`."""
    network: bool = False
    wants_network: bool = False
    """Whether the task gets a network where the run allows one. It also runs without."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for every command, on top of the image's."""
    whole_root: bool = False
    """Whether the task wants a persistent root, where the kind of sandbox has one. Commands then run as root, and
    each finds the whole file system as the one before left it. The workspace starts as what the image has there,
    with the task's files on top."""
    image_workdir: bool = False
    """Whether the workspace of a `whole_root` is the image's own WORKDIR, if it has one."""
    optional_image: bool = False
    """Whether the task can run without its image, since its files and `variables` are all that `build` adds."""


@dataclass(frozen=True)
class Restore:
    """What a command on a `whole_root` gets back from the image: the usual tools, shared libraries and Python."""

    programs: frozenset[str] = frozenset()
    """The names of further programs."""
    spared: frozenset[str] = frozenset()
    """Absolute paths that stay as earlier commands left them, with all that they hold."""


@dataclass(frozen=True)
class Command:
    """One program to run in a sandbox, with all that it sees beside the workspace.

    It starts in the workspace. Its variables are `HOME`, `PATH`, the environment's and `env`, and none of the node's.
    """

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes = b""
    home: Files = field(default_factory=dict)
    """Files that are written into `HOME`, where the command may change them."""
    folders: Mapping[str, Files] = field(default_factory=dict)
    """Read-only folders, by their path in the sandbox. They replace whatever is there. They are written anew for each
    command, after the workspace's last change: the checker's guard tells the agent's files by their change times."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """Read-only folders that are too large to pass as values, such as an installed harness: the node's path by the
    sandbox's. A sandbox on the node mounts them, and one elsewhere uploads them, once for many commands. Both leave
    out the paths that `actors.sandbox.hiding.HiddenPaths` finds in them."""
    writable: Sequence[str] = ()
    """Empty folders outside the workspace, which last for this command."""
    proxy: tuple[str, int] | None = None
    """The address of the rollout's proxy replica, as the node reaches it. Each connection to 127.0.0.1:`PROXY_PORT`
    in the sandbox must be carried there: by a relay on the node, or by a tunnel from elsewhere. A replica that
    cannot be reached is a `proxy` fault."""
    any_caller: bool = False
    """Whether every process may use the proxy. Otherwise only the harness's own may, if the kind can tell."""
    timeout_s: float | None = None
    resumes: bool = False
    """Whether the command finds `HOME` and `/tmp` as the last one left them, unless something is mounted within.
    Otherwise they are fresh, except on a `whole_root`."""
    whole_output: bool = False
    """Whether to keep all of its standard output, up to the sandbox's limit."""
    restore: Restore | None = None


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    stdout: str
    stderr: str
    """Both streams are cut to their last part, unless the command asks for its `whole_output`."""
    limit: Limit | None = None
    """The limit that ended the command."""
    refused_caller: bool = False
    """Whether a process other than the harness tried to call the model."""


class Sandboxes(Protocol):
    """The sandboxes of one actor, or of one process. Every kind of sandbox provides this.

    - A method raises `Fault` when the sandbox itself fails, and never for what an agent did: a faulted rollout is
      tried again, so an agent that could cause a fault could escape a bad score.
    - Calls for different sandboxes run at the same time, on one event loop, so none may block it.
    - A command sees no other sandbox, none of the node's secrets, and no network that its environment did not ask for.
    - No sandbox outlives the process that holds this object. A hosted one needs a lease that runs out.
    - `peek`, `edit` and `digest` may be called while a command runs, and follow no link. They serve dynamic tasks and
      per-turn credit, and may raise `Fault` on a `whole_root`.
    """

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        """Make a sandbox whose workspace holds `files` at `workdir`, and return its id."""

    async def run(self, sandbox_id: str, command: Command) -> Exit:
        """Run a command, and return once it and every process that it started are gone."""

    async def collect(self, sandbox_id: str, max_bytes: int) -> tuple[Files, list[str]]:
        """Return the workspace between commands, smallest files first, and the paths that did not fit."""

    async def peek(self, sandbox_id: str, paths: Sequence[str], max_bytes: int) -> Files:
        """Return those of the workspace's paths that exist, each with the start of its content."""

    async def edit(self, sandbox_id: str, removed: Sequence[str], written: Files) -> None:
        """Remove paths from the workspace, and then write files in place of whatever is in the way."""

    async def digest(self, sandbox_id: str) -> str:
        """Return a hash that is equal for equal workspaces, and empty for one that is too large to read."""

    async def running_s(self, sandbox_id: str) -> float:
        """Return how long the running command has run, without its wait for a start.

        It is 0 if no command runs, and for an unknown id, with which callers ask whether this object answers.
        """

    async def interrupt(self, sandbox_id: str) -> None:
        """End the running command, if there is one, as having reached its time limit."""

    async def destroy(self, sandbox_id: str) -> None:
        """End a sandbox's command and delete its workspace. An unknown id is no error."""

    async def close(self) -> None:
        """Destroy every sandbox that is left."""

    def status_line(self) -> str:
        """Return what the sandboxes are doing, in one line for the dashboard."""
