"""What both kinds of sandbox share. A box is a workspace on the host; each command gets a fresh root around it."""

import asyncio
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
from clawtree.actors.sandbox.bubblewrap.hiding import HiddenPaths
from clawtree.actors.sandbox.limits.disk_usage import Space, measure
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch, Footprint
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Environment, Exit, File, Files, Limit

T = TypeVar("T")
_TEMPORARY = {HOME: "home", "/tmp": "tmp", "/dev/shm": "shm"}


@dataclass
class Box:
    folder: Path
    workdir: str
    environment: Environment
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    stop: Callable[[Limit], None] | None = None
    started_at: float | None = None
    given: Space = field(default_factory=Space)
    """What `folder` held before the present command."""

    def footprint(self, processes: Callable[[], list[Path]], stop: Callable[[Limit], None]) -> Footprint:
        return Footprint(partial(measure, self.folder), self.given, processes, stop)


class Workspaces(ABC):
    def __init__(self, etc: Files, disk_mb: int, hidden: Iterable[Path]) -> None:
        """`hidden` are host paths that no command may see."""
        self._root = temp_folders.private_folder()
        self._disk = DiskWatch(self._root, disk_mb)
        self._boxes: dict[str, Box] = {}
        self._etc = etc
        scratch.write_files(self._root / "etc", etc)
        scratch.write_files(self._root / "blanks", {"file": File(b""), "folder": None})
        self._hidden = HiddenPaths([*hidden, self._root.parent], self._root / "blanks")

    @abstractmethod
    async def _provide(self, environment: Environment) -> Environment:
        """Make the environment ready on this node, and return it as `_execute` will get it."""

    @abstractmethod
    async def _execute(self, box: Box, command: Command) -> Exit:
        """Sets `box.stop` before it first waits, and `box.started_at` when the command begins."""

    async def _fill(self, box: Box, files: Files) -> None:
        await asyncio.to_thread(scratch.write_files, box.folder / "workspace", files)

    async def _read(self, box: Box, max_bytes: int) -> tuple[Files, list[str]]:
        return await asyncio.to_thread(scratch.read_files, box.folder / "workspace", max_bytes)

    async def _remove(self, box: Box) -> None:
        await asyncio.to_thread(temp_folders.remove, box.folder)

    def status_line(self) -> str:
        boxes = list(self._boxes.values())
        return f"{len(boxes)} sandboxes | {sum(box.busy.locked() for box in boxes)} busy" if boxes else "idle"

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        environment = await self._provide(environment or Environment())
        await self._disk.wait_for_room()
        name = secrets.token_hex(8)
        box = self._boxes[name] = Box(self._root / name, workdir, environment)
        try:
            box.folder.mkdir()
            await self._fill(box, files)
        except OSError as error:
            await self.destroy(name)
            raise Fault("sandbox", f"the workspace could not be written: {error}") from None
        return name

    async def run(self, box: str, command: Command) -> Exit:
        held = self._held(box)
        async with held.busy:
            try:
                return await self._execute(held, _with_python_path(command, held.environment))
            except OSError as error:
                raise Fault("sandbox", str(error)) from None
            finally:
                held.stop = held.started_at = None

    async def collect(self, box: str, max_bytes: int) -> tuple[Files, list[str]]:
        held = self._held(box)
        async with held.busy:
            return await self._read(held, max_bytes)

    async def peek(self, box: str, paths: Sequence[str], max_bytes: int) -> Files:
        return await self._live(box, partial(live_files.peek, paths=paths, max_bytes=max_bytes))

    async def edit(self, box: str, removed: Sequence[str], written: Files) -> None:
        await self._live(box, partial(live_files.edit, removed=removed, written=written))

    async def digest(self, box: str) -> str:
        return await self._live(box, live_files.digest)

    async def running_s(self, box: str) -> float:
        held = self._boxes.get(box)
        return time.monotonic() - held.started_at if held and held.started_at else 0.0

    async def interrupt(self, box: str) -> None:
        held = self._boxes.get(box)
        if held and held.stop:
            held.stop("time")

    async def destroy(self, box: str) -> None:
        await self.interrupt(box)
        if held := self._boxes.pop(box, None):
            async with held.busy:
                await self._remove(held)

    async def close(self) -> None:
        await asyncio.gather(*map(self.destroy, list(self._boxes)))
        self._disk.close()
        await asyncio.to_thread(temp_folders.remove, self._root)

    async def _live(self, box: str, work: Callable[[Path], T]) -> T:
        held = self._held(box)
        if not (held.folder / "workspace").is_dir():
            raise Fault("sandbox", "its workspace is not on the host, and cannot be reached beside a command")
        try:
            return await asyncio.to_thread(work, held.folder / "workspace")
        except OSError as error:
            raise Fault("sandbox", f"its workspace could not be reached: {error}") from None

    def _held(self, box: str) -> Box:
        if box not in self._boxes:
            raise Fault("sandbox", "its workspace is gone")
        return self._boxes[box]

    def _prepare_root(self, box: Box, command: Command) -> tuple[dict[str, Path], dict[str, Path]]:
        """The writable and the read-only mounts, as host paths by sandbox path."""
        root, workspace, workdir = box.folder / "root", box.folder / "workspace", PurePosixPath(box.workdir)
        carried = [root / name for name in _carried_over(box, command)]
        for path in carried:
            path.chmod(0o755)  # A folder that the agent has locked could not be moved.
        aside = [path.rename(box.folder / f"carried-{path.name}") for path in carried]
        temp_folders.remove(root)
        folders: dict[str, File | None] = dict.fromkeys(_TEMPORARY.values())
        folders |= {f"{_TEMPORARY[HOME]}/{name}": file for name, file in command.home.items()}
        for inside, name in _TEMPORARY.items():
            if workdir.is_relative_to(inside):
                folders[f"{name}/{workdir.relative_to(inside)}"] = None
        extra = {inside: f"writable-{number}" for number, inside in enumerate(command.writable)}
        scratch.write_files(root, folders | dict.fromkeys(extra.values()))
        for place, path in zip(carried, aside, strict=True):
            temp_folders.remove(place)
            path.rename(place)
        workspace.chmod(0o755)  # An agent may have locked its checker out.

        writable = {inside: root / name for inside, name in (_TEMPORARY | extra).items()} | {box.workdir: workspace}
        readonly = {f"/etc/{name}": self._root / "etc" / name for name in self._etc}
        readonly |= write_readonly(root, command)
        for mount in map(PurePosixPath, readonly):
            if mount.is_relative_to(workdir):
                if mount.parent != workdir:
                    raise OSError(
                        f"{mount} is deeper than the top of the workspace, where nothing can be mounted safely"
                    )
                scratch.make_mount_point(workspace, mount.name)
        box.given = measure(box.folder)
        return writable, readonly


def write_readonly(root: Path, command: Command) -> dict[str, Path]:
    """The command's read-only mounts, with its `folders` written under `root`."""
    readonly = {inside: Path(outside) for inside, outside in command.mounts.items()}
    for number, (inside, files) in enumerate(command.folders.items()):
        readonly[inside] = root / str(number)
        scratch.write_files(readonly[inside], files)
    return readonly


def _carried_over(box: Box, command: Command) -> list[str]:
    """Not a folder with a mount point in it, on whose path the agent may have left a link."""
    mounts = [PurePosixPath(path) for path in (box.workdir, *command.folders, *command.mounts, *command.writable)]
    bare = [name for inside, name in _TEMPORARY.items() if not any(path.is_relative_to(inside) for path in mounts)]
    return bare if command.resumes else []


def _with_python_path(command: Command, environment: Environment) -> Command:
    """A checker's own PYTHONPATH comes before the task's, and does not replace it."""
    paths = [variables.get("PYTHONPATH", "") for variables in (command.env, environment.variables)]
    return replace(command, env={**command.env, "PYTHONPATH": ":".join(paths)}) if all(paths) else command
