"""Sandboxes on bubblewrap. A box is a workspace on the host; each command gets a fresh root around it."""

import asyncio
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from clawtree.actors.sandbox import scratch
from clawtree.actors.sandbox.layout import ETC, bubblewrap_arguments
from clawtree.actors.sandbox.limits import CgroupLimiter, Limiter, WatchdogLimiter, writable_cgroups
from clawtree.actors.sandbox.process import SandboxProcess
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import HOME, Command, Exit, File, Files

_TEMPORARY = {HOME: "home", "/tmp": "tmp", "/dev/shm": "shm"}


@dataclass
class _Box:
    folder: Path
    workdir: str
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    process: SandboxProcess | None = None


class Bubblewrap:
    def __init__(self, settings: SandboxSettings, *, use_cgroups: bool = True) -> None:
        self._settings = settings
        self._program = shutil.which("bwrap") or "bwrap"
        self._cgroups = writable_cgroups() if use_cgroups else None
        self._root = scratch.private_folder()
        self._boxes: dict[str, _Box] = {}
        scratch.write_files(self._root / "etc", ETC)

    async def create(self, workdir: str, files: Files) -> str:
        name = secrets.token_hex(8)
        box = self._boxes[name] = _Box(self._root / name, workdir)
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
                limiter = self._new_limiter()
                try:
                    held.process = SandboxProcess(command, held.workdir, limiter, self._settings)
                    arguments = await asyncio.to_thread(self._prepare_root, held, command)
                    return await held.process.run(self._program, arguments)
                finally:
                    held.process = None
                    limiter.close()
            except OSError as error:
                raise Fault("sandbox", str(error)) from None

    async def interrupt(self, box: str) -> None:
        held = self._boxes.get(box)
        if held and held.process:
            held.process.stop("time")

    async def destroy(self, box: str) -> None:
        await self.interrupt(box)
        if held := self._boxes.pop(box, None):
            async with held.busy:
                await asyncio.to_thread(scratch.remove, held.folder)

    async def close(self) -> None:
        await asyncio.gather(*map(self.destroy, list(self._boxes)))
        await asyncio.to_thread(scratch.remove, self._root)

    def _new_limiter(self) -> Limiter:
        return CgroupLimiter(self._cgroups, self._settings) if self._cgroups else WatchdogLimiter(self._settings)

    def _prepare_root(self, box: _Box, command: Command) -> list[str]:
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
        readonly = {f"/etc/{name}": self._root / "etc" / name for name in ETC}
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
        return bubblewrap_arguments(writable, readonly)
