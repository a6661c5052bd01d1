"""The contract of a sandbox: a workspace, and commands that run in isolation around it, one at a time.

A sandbox is known by its id, and one `Sandboxes` object holds many. All that goes in or comes out is a value: `Files`,
a `Command` or an `Exit`. No caller sees where a workspace is kept, so it may be a folder on the node, a container's
layer, or a machine at a hosting service. One rollout makes these calls:

    sandbox_id = await sandboxes.create("/workspace", task.files, task.environment)
    await sandboxes.run(sandbox_id, harness_command)  # Meanwhile: running_s, peek, edit, digest and interrupt.
    await sandboxes.collect(sandbox_id, max_bytes)
    await sandboxes.run(sandbox_id, checker_command)
    await sandboxes.destroy(sandbox_id)

By default each command gets a fresh root around the workspace, and its processes end with it. A sandbox with a
`whole_root` is a live container instead, which lasts from `create` to `destroy`.

"The node" is the machine whose process holds the `Sandboxes` object. actors/sandbox/kinds.py lists the kinds.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

HOME = "/root"
PATH = "/usr/local/bin:/usr/bin:/bin"
PYTHON = "/usr/bin/python3"
"""A command whose program is this gets a Python 3, even where its image has none."""
PROXY_PORT = 8377
"""Every sandbox reaches its proxy replica on this loopback port."""

MAIN = "main"
"""The name of the container in which the agent works, among a sandbox's services."""
HEALTH_POLL_S = 0.25
"""The longest pause between two tries of a health check. A check's own intervals only say when to give up."""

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
class Network:
    """What a sandbox may reach outside itself. Its own services and the proxy are always in reach."""

    public: bool = False
    """Whether it may reach the whole public internet."""
    hosts: Sequence[str] = ()
    """Otherwise, the only hosts that it may reach: names, `*.suffix` patterns, addresses and CIDR ranges."""

    def __bool__(self) -> bool:
        return self.public or bool(self.hosts)


@dataclass(frozen=True)
class HealthCheck:
    """A command that succeeds once a container is ready. The fields and their defaults are Docker's."""

    argv: Sequence[str]
    """The command. An empty one turns the image's HEALTHCHECK off."""
    interval_s: float = 30.0
    timeout_s: float = 30.0
    retries: int = 3
    start_period_s: float = 0.0
    """The time after the start in which failures do not count."""
    start_interval_s: float = 5.0

    async def passes(self, succeeds: Callable[[], Awaitable[bool]]) -> bool:
        """Try the command until it `succeeds`, or has failed for as long as Docker would wait and `retries` times."""
        deadline = time.monotonic() + self.start_period_s + self.retries * self.interval_s
        failures = 0
        tried_at = time.monotonic()
        while not await succeeds():
            failures += 1
            if failures <= self.retries:  # Docker's interval starts when a try ends, which on a busy node is late.
                deadline += time.monotonic() - tried_at
            if failures >= self.retries and time.monotonic() >= deadline:
                return False
            await asyncio.sleep(min(HEALTH_POLL_S, self.interval_s))
            tried_at = time.monotonic()
        return True


Condition = Literal["started", "healthy", "completed"]
"""What a service waits for in another. `completed` is an exit with code 0."""


@dataclass(frozen=True)
class Startup:
    """How a container starts, as in a Compose file. It runs `entrypoint` followed by `command`, in the background.

    Nothing of the node is ever granted: no folder, device, socket, published port or further capability.
    """

    entrypoint: Sequence[str] | None = None
    """`None` is the image's ENTRYPOINT."""
    command: Sequence[str] | None = None
    """`None` is the image's CMD, or nothing if `entrypoint` is given."""
    user: str | None = None
    """`NAME`, `UID` or either with `:GROUP`, in place of the image's USER."""
    workdir: str | None = None
    """The folder in which it starts, in place of the image's WORKDIR."""
    health: HealthCheck | None = None
    """`None` is the image's HEALTHCHECK, if it has one."""
    depends_on: Mapping[str, Condition] = field(default_factory=dict)
    names: Sequence[str] = ()
    """The host names by which the other containers reach it, besides its service's name."""
    network_of: str | None = None
    """The service whose loopback it shares."""
    files: Files = field(default_factory=dict)
    """Files that it has from its start, by absolute path. One that lies within a volume is seen by it alone."""
    volumes: Mapping[str, str] = field(default_factory=dict)
    """The name of one of the sandbox's `volumes`, by the path at which it is mounted."""
    read_only: Sequence[str] = ()
    """The paths in `volumes` at which it may not write."""
    tmpfs: Mapping[str, int | None] = field(default_factory=dict)
    """Empty folders in memory that cover what the image has there, each with its size in MB, if it has one."""
    hosts: Mapping[str, str] = field(default_factory=dict)
    """Further lines of its /etc/hosts: an address for each name. They open no way that the network lacks."""


@dataclass(frozen=True)
class Environment:
    """What a task needs beyond the run's default sandbox. It also describes each side service."""

    image: str | None = None
    build: Files = field(default_factory=dict)
    """A `Dockerfile` with its context, in place of `image`. It may use BuildKit's syntax."""
    network: bool = False
    """Whether the task asks for a network. No sandbox has one unless the run allows it."""
    wants_network: bool = False
    """Whether the task gets a network where the run allows one. It also runs without."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for every command and for `startup`, on top of the image's."""
    whole_root: bool = False
    """Whether the sandbox is a live container, on its image or else on the default root.

    Each command finds the whole file system as the one before left it, and the processes that it left running. The
    workspace starts as what the image has there, with the task's files on top. At the memory or process limit, one
    process is killed or one fork fails, and the others go on.
    """
    image_workdir: bool = False
    """Whether the workspace of a `whole_root` is the image's own WORKDIR, if it has one."""
    build_args: Mapping[str, str] = field(default_factory=dict)
    build_target: str | None = None
    """The stage of `build` that makes the image, in place of the last."""
    build_timeout_s: float | None = None
    memory_mb: int | None = None
    cpus: float | None = None
    storage_mb: int | None = None
    """The container's own limits, which replace `sandbox.memory_mb`, `sandbox.cpus` and `sandbox.disk_mb`."""
    allowed_hosts: Sequence[str] = ()
    """The only hosts that its network reaches, as in `Network.hosts`. Without any, it reaches the public internet."""
    phased_network: bool = False
    """Whether some command will ask for a `Command.network` of its own."""
    startup: Startup | None = None
    """What a `whole_root` or a service runs from its start. A `whole_root` lives on when that ends."""
    services: Mapping[str, "Environment"] = field(default_factory=dict)
    """Side services, by name, which run from `create` to `destroy` with the sandbox's network.

    Each has its own root and processes, and does not see the workspace. One without an image runs on the default
    root. Without a `whole_root`, they and every command share one loopback.
    """
    volumes: Mapping[str, Files] = field(default_factory=dict)
    """The folders that its containers share, by name. An empty one starts as what the first image has at its path."""
    requirements: str = ""
    """The text of a requirements.txt, for a sandbox or service without a `whole_root`. The packages are installed
    once per node, and `python3` and their programs find them in every command, the checker's included."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """Every `Command.mounts` that a `whole_root` will be asked for. The rollout sets this, and no task does."""

    def network_during(self, command: "Command | None", allowed: bool | None) -> Network:
        """Return the sandbox's network while a command runs, or between commands. `allowed` is `sandbox.network`."""
        if not allowed:
            return Network()
        if command and command.network is not None:
            return command.network
        if not (self.network or self.wants_network):
            return Network()
        return Network(public=not self.allowed_hosts, hosts=self.allowed_hosts)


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
    command, after the workspace's last change: the checker's guard tells the agent's files by their change times.
    On a `whole_root` they are copies that the command may change."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """Read-only folders that are too large to pass as values, such as an installed harness: the node's path by the
    sandbox's. A sandbox on the node mounts them, and one elsewhere uploads them, once for many commands. Both leave
    out the paths that `actors.sandbox.hiding.HiddenPaths` finds in them."""
    writable: Sequence[str] = ()
    """Empty folders outside the workspace, which last for this command. On a `whole_root`, any user may write to them
    and to `folders`, and the processes that were there before the command reach neither, not even through /proc."""
    proxy: tuple[str, int] | None = None
    """The address of the rollout's proxy replica, as the node reaches it. Each connection to 127.0.0.1:`PROXY_PORT`
    in the sandbox must be carried there: by a relay on the node, or by a tunnel from elsewhere. A replica that
    cannot be reached is a `proxy` fault. The way there closes when the command ends."""
    any_caller: bool = False
    """Whether every process may use the proxy. Otherwise only the harness's own may, if the kind can tell."""
    timeout_s: float | None = None
    resumes: bool = False
    """Whether the command finds `HOME` and `/tmp` as the last one left them, unless something is mounted within.
    Otherwise they are fresh, except on a `whole_root`."""
    whole_output: bool = False
    """Whether to keep all of its standard output, up to the sandbox's limit."""
    restore: Restore | None = None
    user: str | None = None
    """Who runs it on a `whole_root`, as in `Startup.user`. `None` is the container's user. `HOME` is that user's home
    folder, unless `env` sets it, and the files of `home` belong to that user."""
    network: Network | None = None
    """The network of the whole sandbox while this command runs, in place of the environment's."""
    service: str = MAIN
    """The container that runs it. In a side service, it starts in that service's own working directory, and only
    `argv`, `env`, `user` and `timeout_s` count. A service that has ended gives an exit code, and no fault."""


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    code: int
    stdout: str
    stderr: str
    """Both streams are cut to their last part, unless the command asks for its `whole_output`."""
    limit: Limit | None = None
    """The limit that ended the command. On a `whole_root`, a child that was killed for memory ends nothing."""
    refused_caller: bool = False
    """Whether a process other than the harness tried to call the model."""


@dataclass(frozen=True)
class ChangedPaths:
    """Where a live container differs from its image."""

    workdir: str
    """The workspace's path, which the image may have chosen."""
    paths: Sequence[str]
    """The absolute paths that were written or removed, the task's own files included, without the folders above."""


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
        """Make a sandbox whose workspace holds `files` at `workdir`, and return its id.

        It returns once every container has started, in the order of `depends_on`, and has passed its health check.
        One that does not is a fault, which quotes the end of its output.
        """

    async def prefetch(self, environment: Environment) -> None:
        """Start to fetch or build the environment's images and packages, and return at once. This never fails."""

    async def run(self, sandbox_id: str, command: Command) -> Exit:
        """Run a command, and return once it and every process that it started are gone.

        On a `whole_root` it returns once the command's first process is gone. The others live on, and may go on
        printing. Only a limit kills the first process, together with its process group.
        """

    async def copy_out(
        self, sandbox_id: str, paths: Sequence[str], max_bytes: int, service: str = MAIN
    ) -> tuple[Files, list[str]]:
        """Return what a container of a `whole_root` has at and below absolute paths, and the paths that did not fit.

        Both are by absolute path. A path that does not exist is left out. Links are resolved within the container,
        except those below a path, which stay links.
        """

    async def copy_in(self, sandbox_id: str, files: Files) -> None:
        """Write files into a `whole_root` as root, by absolute path, in place of whatever is in the way."""

    async def changed_paths(self, sandbox_id: str) -> ChangedPaths:
        """Return where a `whole_root` differs from its image. Without this and `compare`, it is only scored."""

    async def compare(self, sandbox_id: str, paths: Sequence[str], max_bytes: int) -> tuple[Files, Files, list[str]]:
        """Return the files at some of the `changed_paths` in the image and now, and the paths that did not fit.

        No link is followed. A folder that is gone is given as the files that it held.
        """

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
