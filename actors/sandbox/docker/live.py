"""A live container on Docker, as live/group.py uses it."""

import posixpath
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from docker.errors import APIError

from clawtree.actors.sandbox.docker.archives import unpack
from clawtree.actors.sandbox.docker.daemon import Daemon, explain
from clawtree.actors.sandbox.images.image import Image, Packages
from clawtree.actors.sandbox.limits.disk_usage import Space
from clawtree.actors.sandbox.limits.disk_watch import DiskWatch
from clawtree.actors.sandbox.live.container import LiveContainer
from clawtree.core.sandboxing import File, Files

DIFF_ATTEMPTS = 3


@dataclass
class DockerStarted:
    """A container that follows the `Started` protocol."""

    daemon: Daemon
    name: str
    container: LiveContainer
    image: Image
    packages: Packages | None
    python: list[str]
    disk: DiskWatch
    meter: Callable[[list[Path], Space], Space]
    stack: AsyncExitStack
    """What it holds until it is closed."""
    pid: int | None = None

    def variables(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return self.packages.added_to(variables) if self.packages else variables

    def measure(self, processes: list[Path], ceiling: Space) -> Space:
        return self.meter(processes, ceiling)

    async def changes(self) -> Collection[str]:
        return await self.daemon.call(self._changes)

    async def originals(self, paths: Collection[str]) -> Files:
        return await self.daemon.call(self._originals, paths) if paths else {}

    async def close(self) -> None:
        await self.stack.aclose()

    def _changes(self) -> list[str]:
        """Return the changed paths. An agent can make a tree that Docker cannot walk, which must be no fault."""
        for _ in range(DIFF_ATTEMPTS):
            try:
                return [change["Path"] for change in self.daemon.api.diff(self.name) or []]
            except APIError as error:
                failure = explain(error)
        if self.daemon.is_running(self.name):
            self.container.damage = OSError(f"its changed files cannot be listed: {failure}")
        return []

    def _originals(self, paths: Collection[str]) -> Files:
        files: dict[str, File | None] = {}
        with self.daemon.unstarted(self.image.id) as original:
            for path in paths:
                with suppress(APIError), closing(self.daemon.api.get_archive(original, path)[0]) as chunks:
                    files |= unpack(chunks, posixpath.dirname(path))
        return files
