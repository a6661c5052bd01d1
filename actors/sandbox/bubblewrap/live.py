"""Live containers and side services with no daemon: each is a `LiveRoot` in its sandbox's folder.

SANDBOX/containers/...          each container's own folder
SANDBOX/volumes/...             the folders that they share
"""

import asyncio
import hashlib
import os
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap import image_files
from clawtree.actors.sandbox.bubblewrap.layout import is_visible
from clawtree.actors.sandbox.bubblewrap.live_root import LiveRoot
from clawtree.actors.sandbox.bubblewrap.roots import Root
from clawtree.actors.sandbox.limits.disk_usage import Space
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch
from clawtree.actors.sandbox.live.started import Spec
from clawtree.core.sandboxing import Files, Startup


class StartedRoot:
    """A started container, as `live.started.Started` describes one."""

    def __init__(
        self, live: LiveRoot, root: Root, python: list[str], volumes: Collection[Path], disk: DiskWatch
    ) -> None:
        self._live = live
        self._root = root
        self._folders = [live.upper, *volumes]
        self.container = live.container
        self.image = root.image
        self.pid: int | None = live.pid
        self.python = python
        self.disk = disk

    def variables(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return self._root.variables(variables)

    def measure(self, processes: list[Path], ceiling: Space) -> Space:
        upper, *volumes = self._folders
        total = image_files.measure(upper, processes, ceiling)
        for volume in volumes:
            total = total.plus(image_files.measure(volume, [], ceiling))
        return total

    async def changes(self) -> Collection[str]:
        return await image_files.changes(self.image.layers, self._live.upper, self._live.copied_at_ns)

    async def originals(self, paths: Collection[str]) -> Files:
        files = await image_files.read(self.image.layers, paths)
        if not self._root.on_node:
            return files
        nodes_programs = [path for path in paths if is_visible(Path(path)) and os.path.isfile(path)]
        return {**await image_files.read([Path("/")], nodes_programs), **files}

    async def close(self) -> None:
        try:
            await self._live.end()
        finally:
            self._root.release()


def new_container_folder(sandbox_folder: Path) -> Path:
    (sandbox_folder / "containers").mkdir(exist_ok=True)
    return sandbox_folder / "containers" / secrets.token_hex(4)


async def volume_mounts(sandbox_folder: Path, spec: Spec, root: Root) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return a container's writable and read-only volumes. Make those that are new, and fill those that are empty."""
    startup = spec.environment.startup or Startup()
    writable: dict[str, Path] = {}
    readonly: dict[str, Path] = {}
    for path, name in startup.volumes.items():
        folder = sandbox_folder / "volumes" / hashlib.sha256(name.encode()).hexdigest()[:16]
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            await asyncio.to_thread(image_files.write, folder, spec.volumes.get(name, {}))
        await image_files.fill_if_empty(root.image.layers, path, folder)
        mounts = readonly if path in startup.read_only else writable
        mounts[path] = folder
    return writable, readonly
