"""What both kinds of sandbox share. A box is a workspace on the host; each command gets a fresh root around it."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from clawtree.actors.sandbox import scratch
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Environment, Exit, File, Files, Limit

_TEMPORARY = {HOME: "home", "/tmp": "tmp", "/dev/shm": "shm"}


@dataclass
class Box:
    folder: Path
    workdir: str
    environment: Environment
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    stop: Callable[[Limit], None] | None = None
    started_at: float | None = None


class Workspaces(ABC):
    def __init__(self, etc: Files) -> None:
        self._root = scratch.private_folder()
        self._boxes: dict[str, Box] = {}
        self._etc = etc
        scratch.write_files(self._root / "etc", etc)

    @abstractmethod
    async def _provide(self, environment: Environment) -> Environment:
        """Make the environment ready on this node, and return it as `_execute` will get it."""

    @abstractmethod
    async def _execute(self, box: Box, command: Command) -> Exit:
        """Sets `box.stop` before it first waits, and `box.started_at` when the command begins."""

    async def create(self, workdir: str, files: Files, environment: Environment | None = None) -> str:
        environment = await self._provide(environment or Environment())
        name = secrets.token_hex(8)
        box = self._boxes[name] = Box(self._root / name, workdir, environment)
        try:
            box.folder.mkdir()
            await asyncio.to_thread(scratch.write_files, box.folder / "workspace", files)
        except OSError as error:
            await self.destroy(name)
            raise Fault("sandbox", f"the workspace could not be written: {error}") from None
        return name

    async def run(self, box: str, command: Command) -> Exit:
        held = self._boxes.get(box)
        if held is None:
            raise Fault("sandbox", "its workspace is gone")
        async with held.busy:
            try:
                return await self._execute(held, command)
            except OSError as error:
                raise Fault("sandbox", str(error)) from None
            finally:
                held.stop = held.started_at = None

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
                await asyncio.to_thread(scratch.remove, held.folder)

    async def close(self) -> None:
        await asyncio.gather(*map(self.destroy, list(self._boxes)))
        await asyncio.to_thread(scratch.remove, self._root)

    def _prepare_root(self, box: Box, command: Command) -> tuple[dict[str, Path], dict[str, Path]]:
        """The writable and the read-only mounts, as host paths by sandbox path."""
        root, workspace, workdir = box.folder / "root", box.folder / "workspace", PurePosixPath(box.workdir)
        scratch.remove(root)
        folders: dict[str, File | None] = dict.fromkeys(_TEMPORARY.values())
        folders |= {f"{_TEMPORARY[HOME]}/{name}": file for name, file in command.home.items()}
        for inside, name in _TEMPORARY.items():
            if workdir.is_relative_to(inside):
                folders[f"{name}/{workdir.relative_to(inside)}"] = None
        scratch.write_files(root, folders)
        workspace.chmod(0o755)  # An agent may have locked its checker out.

        writable = {inside: root / name for inside, name in _TEMPORARY.items()} | {box.workdir: workspace}
        readonly = {f"/etc/{name}": self._root / "etc" / name for name in self._etc}
        readonly |= {inside: Path(outside) for inside, outside in command.mounts.items()}
        for number, (inside, files) in enumerate(command.folders.items()):
            readonly[inside] = root / str(number)
            scratch.write_files(readonly[inside], files)
        for path in map(PurePosixPath, readonly):
            if path.is_relative_to(workdir):
                if path.parent != workdir:
                    raise OSError(
                        f"{path} is deeper than the top of the workspace, where nothing can be mounted safely"
                    )
                scratch.make_mount_point(workspace, path.name)
        return writable, readonly
