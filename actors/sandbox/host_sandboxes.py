"""The base class of sandboxes whose workspaces are folders on the node, as bubblewrap's and Docker's are.

It is a help, and no part of the contract in core/sandboxing.py. Each command gets a fresh root around the workspace:

    TMPDIR/clawtree-.../       one private folder for all sandboxes of an actor
      etc/, blanks/            `passwd` and the like, and the empty file and folder that cover hidden paths
      3f9c.../                 one sandbox
        workspace/             mounted at the task's `workdir`, and kept between commands
        root/home, tmp, shm    made anew for each command
        root/0, 1, ...         the command's read-only `folders`
"""

import asyncio
import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from clawtree.actors.runtime import temp_folders
from clawtree.actors.sandbox import live_files, scratch
from clawtree.actors.sandbox.hiding import HiddenPaths
from clawtree.actors.sandbox.limits.disk_usage import Space, measure
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch, Footprint
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Environment, Exit, File, Files, Limit

T = TypeVar("T")
_TEMPORARY = {HOME: "home", "/tmp": "tmp", "/dev/shm": "shm"}
"""The name under `root/` of each writable folder that every command has."""

log = logging.getLogger(__name__)


@dataclass
class HostSandbox:
    """One sandbox: its folder on the node, and the state of the command that it is running."""

    folder: Path
    workdir: str
    environment: Environment
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    stop: Callable[[Limit], None] | None = None
    """Ends the running command, as having reached a limit."""
    started_at: float | None = None
    initial_space: Space = field(default_factory=Space)
    """What `folder` held before the running command."""

    def footprint(self, processes: Callable[[], list[Path]], stop: Callable[[Limit], None]) -> Footprint:
        """Return what the disk watch needs to hold the running command to its limit."""
        return Footprint(
            partial(measure, self.folder), self.initial_space, processes, stop, self.environment.storage_mb
        )


class HostSandboxes(ABC):
    """The sandboxes of one actor, kept in folders on its node. A subclass says how a command is isolated."""

    def __init__(self, etc: Files, disk_mb: int, hidden: Iterable[Path]) -> None:
        """`etc` are the files that commands find in /etc. `hidden` are the node's paths that no command may see."""
        self._root = temp_folders.private_folder()
        self._disk = DiskWatch(self._root, disk_mb)
        self._sandboxes: dict[str, HostSandbox] = {}
        self._etc = etc
        scratch.write_files(self._root / "etc", etc)
        self._blanks = self._root / "blanks"
        scratch.write_files(self._blanks, {"file": File(b""), "folder": None})
        self._hidden = HiddenPaths([*hidden, self._root.parent])

    @abstractmethod
    async def _prepare_environment(self, environment: Environment) -> Environment:
        """Make the environment ready on this node, and return it as `_execute` will get it."""

    @abstractmethod
    async def _execute(self, sandbox: HostSandbox, command: Command) -> Exit:
        """Run one command. Set `sandbox.stop` before the first wait, and `sandbox.started_at` when it begins."""

    async def _write_workspace(self, sandbox: HostSandbox, files: Files) -> None:
        await asyncio.to_thread(scratch.write_files, sandbox.folder / "workspace", files)

    async def _read_workspace(self, sandbox: HostSandbox, max_bytes: int) -> tuple[Files, list[str]]:
        return await asyncio.to_thread(scratch.read_files, sandbox.folder / "workspace", max_bytes)

    async def _remove(self, sandbox: HostSandbox) -> None:
        await asyncio.to_thread(temp_folders.remove, sandbox.folder)

    def status_line(self) -> str:
        sandboxes = list(self._sandboxes.values())
        if not sandboxes:
            return "idle"
        busy = [sandbox for sandbox in sandboxes if sandbox.busy.locked()]
        return f"{len(sandboxes)} sandboxes | {len(busy)} busy"

    def folder(self, sandbox_id: str) -> Path:
        """Return a sandbox's folder on the node, which holds its `workspace`."""
        return self._find(sandbox_id).folder

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        environment = await self._prepare_environment(environment or Environment())
        await self._disk.wait_for_room()
        sandbox_id = secrets.token_hex(8)
        sandbox = HostSandbox(self._root / sandbox_id, workdir, environment)
        self._sandboxes[sandbox_id] = sandbox
        try:
            sandbox.folder.mkdir()
            await self._write_workspace(sandbox, files)
        except OSError as error:
            await self.destroy(sandbox_id)
            raise Fault("sandbox", f"the workspace could not be written: {error}") from None
        except BaseException:
            await self.destroy(sandbox_id)
            raise
        log.debug("Created sandbox %s with %d files at %s", sandbox_id, len(files), sandbox.workdir)
        return sandbox_id

    async def run(self, sandbox_id: str, command: Command) -> Exit:
        sandbox = self._find(sandbox_id)
        async with sandbox.busy:
            log.debug("Sandbox %s runs %s", sandbox_id, command.argv[:1])  # Further arguments may hold a key.
            try:
                result = await self._execute(sandbox, _with_python_path(command, sandbox.environment))
            except OSError as error:
                raise Fault("sandbox", str(error)) from None
            finally:
                sandbox.stop = None
                sandbox.started_at = None
        log.debug("The command of sandbox %s exited with %d; limit: %s", sandbox_id, result.code, result.limit)
        return result

    async def collect(self, sandbox_id: str, max_bytes: int) -> tuple[Files, list[str]]:
        sandbox = self._find(sandbox_id)
        async with sandbox.busy:
            return await self._read_workspace(sandbox, max_bytes)

    async def peek(self, sandbox_id: str, paths: Sequence[str], max_bytes: int) -> Files:
        return await self._on_live_workspace(sandbox_id, partial(live_files.peek, paths=paths, max_bytes=max_bytes))

    async def edit(self, sandbox_id: str, removed: Sequence[str], written: Files) -> None:
        await self._on_live_workspace(sandbox_id, partial(live_files.edit, removed=removed, written=written))

    async def digest(self, sandbox_id: str) -> str:
        return await self._on_live_workspace(sandbox_id, live_files.digest)

    async def running_s(self, sandbox_id: str) -> float:
        sandbox = self._sandboxes.get(sandbox_id)
        if sandbox and sandbox.started_at:
            return time.monotonic() - sandbox.started_at
        return 0.0

    async def interrupt(self, sandbox_id: str) -> None:
        sandbox = self._sandboxes.get(sandbox_id)
        if sandbox and sandbox.stop:
            sandbox.stop("time")

    async def destroy(self, sandbox_id: str) -> None:
        await self.interrupt(sandbox_id)
        if sandbox := self._sandboxes.pop(sandbox_id, None):
            async with sandbox.busy:
                await self._remove(sandbox)
            log.debug("Destroyed sandbox %s", sandbox_id)

    async def close(self) -> None:
        await asyncio.gather(*map(self.destroy, list(self._sandboxes)))
        self._disk.close()
        await asyncio.to_thread(temp_folders.remove, self._root)

    async def _on_live_workspace(self, sandbox_id: str, work: Callable[[Path], T]) -> T:
        """Do some work on a workspace, in a thread, without waiting for its command to end."""
        workspace = self.folder(sandbox_id) / "workspace"
        if not workspace.is_dir():
            raise Fault("sandbox", "its workspace is not on the host, and cannot be reached beside a command")
        try:
            return await asyncio.to_thread(work, workspace)
        except OSError as error:
            raise Fault("sandbox", f"its workspace could not be reached: {error}") from None

    def _find(self, sandbox_id: str) -> HostSandbox:
        if sandbox_id not in self._sandboxes:
            raise Fault("sandbox", "its workspace is gone")
        return self._sandboxes[sandbox_id]

    def _prepare_root(self, sandbox: HostSandbox, command: Command) -> tuple[dict[str, Path], dict[str, Path]]:
        """Make a command's fresh root. Return its writable and its read-only mounts, as node paths by sandbox path."""
        workspace = sandbox.folder / "workspace"
        writable = _renew_writable_folders(sandbox, command)
        workspace.chmod(0o755)  # An agent may have locked its checker out.
        writable[sandbox.workdir] = workspace

        readonly = {f"/etc/{name}": self._root / "etc" / name for name in self._etc}
        readonly |= write_readonly(sandbox.folder / "root", command)
        _make_mount_points(sandbox, readonly)
        sandbox.initial_space = measure(sandbox.folder)
        return writable, readonly


def write_readonly(root: Path, command: Command) -> dict[str, Path]:
    """Write the command's `folders` under `root`, and return all of its read-only mounts."""
    readonly = {inside: Path(outside) for inside, outside in command.mounts.items()}
    for number, (inside, files) in enumerate(command.folders.items()):
        readonly[inside] = root / str(number)
        scratch.write_files(readonly[inside], files)
    return readonly


def _renew_writable_folders(sandbox: HostSandbox, command: Command) -> dict[str, Path]:
    """Make the writable folders outside the workspace anew, except those that a resuming command keeps."""
    root = sandbox.folder / "root"
    kept = [root / name for name in _kept_folders(sandbox, command)]
    for path in kept:
        path.chmod(0o755)  # A folder that the agent has locked could not be moved.
    set_aside = [path.rename(sandbox.folder / f"carried-{path.name}") for path in kept]
    temp_folders.remove(root)

    files: dict[str, File | None] = dict.fromkeys(_TEMPORARY.values())
    files |= {f"{_TEMPORARY[HOME]}/{name}": file for name, file in command.home.items()}
    workdir = PurePosixPath(sandbox.workdir)
    for inside, name in _TEMPORARY.items():
        if workdir.is_relative_to(inside):
            files[f"{name}/{workdir.relative_to(inside)}"] = None
    extra = {inside: f"writable-{number}" for number, inside in enumerate(command.writable)}
    scratch.write_files(root, files | dict.fromkeys(extra.values()))

    for place, path in zip(kept, set_aside, strict=True):
        temp_folders.remove(place)
        path.rename(place)
    return {inside: root / name for inside, name in (_TEMPORARY | extra).items()}


def _kept_folders(sandbox: HostSandbox, command: Command) -> list[str]:
    """Return the temporary folders that a command finds as the last one left them.

    A folder with a mount point in it is never kept, since the agent may have left a link on that path.
    """
    if not command.resumes:
        return []
    mounts = [PurePosixPath(path) for path in (sandbox.workdir, *command.folders, *command.mounts, *command.writable)]
    return [name for inside, name in _TEMPORARY.items() if not any(path.is_relative_to(inside) for path in mounts)]


def _make_mount_points(sandbox: HostSandbox, mounts: Iterable[str]) -> None:
    """Clear the way for the mounts that lie within the workspace."""
    workdir = PurePosixPath(sandbox.workdir)
    for mount in map(PurePosixPath, mounts):
        if not mount.is_relative_to(workdir):
            continue
        if mount.parent != workdir:
            raise OSError(f"{mount} is deeper than the top of the workspace, where nothing can be mounted safely")
        scratch.make_mount_point(sandbox.folder / "workspace", mount.name)


def _with_python_path(command: Command, environment: Environment) -> Command:
    """Return the command with its own PYTHONPATH, such as a checker's, in front of the task's."""
    own_path = command.env.get("PYTHONPATH")
    task_path = environment.variables.get("PYTHONPATH")
    if own_path and task_path:
        return replace(command, env={**command.env, "PYTHONPATH": f"{own_path}:{task_path}"})
    return command
