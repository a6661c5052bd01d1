"""A persistent root: a writable root file system that outlives a command.

Docker fixes a container's mounts when it is made, and each command has its own. So a command's container idles on,
with only its first process, and the next one starts from a snapshot of it. Nothing of the node is writable.

    the agent's command      container 1, from the image. It then idles (`keep`).
    the checker's command    container 1 is committed and removed (`begin`); container 2 starts from that snapshot.

A killed run's snapshots carry an expiry label, and any run on the node removes them after 10 minutes.
"""

import posixpath
import socket
import tarfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from docker.errors import APIError, NotFound

from clawtree.actors.sandbox.docker.archives import unpack
from clawtree.actors.sandbox.docker.daemon import EXPIRY_LABEL, EXPIRY_S, Daemon, expiry, explain
from clawtree.actors.sandbox.docker.restoration import Restoration
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Files, Restore


class SnapshotFailed(Fault):
    """The engine works, and cannot take a snapshot of what a command left."""


class PersistentRoot:
    """The root file system of one sandbox, as an image or an idle container. The methods block."""

    def __init__(self, daemon: Daemon, image: str, workdir: str, files: Files) -> None:
        self._daemon = daemon
        self._workdir = workdir
        self._snapshots: list[str] = []
        self._idle: tuple[str, socket.socket] | None = None
        """The last command's container, and the channel that keeps it alive."""
        self._mounts: list[str] = []
        self._lost = False
        self._original = image
        self._changes: set[str] = set()
        self.image = image
        self.unwritten: Files = {posixpath.join(workdir, name): file for name, file in files.items()}
        """The task's files, until a container has them."""

    @property
    def changed(self) -> bool:
        return bool(self._idle or self._snapshots)

    def begin(self) -> None:
        """Make `image` the root as it is now. It counts as lost until `keep` or `unchanged`."""
        self._require_not_lost()
        self._lost = True
        if self._idle:
            label = f"LABEL {EXPIRY_LABEL}={expiry()}"
            try:
                self._changes.update(change["Path"] for change in self._daemon.api.diff(self._idle[0]) or [])
                self.image = self._daemon.api.commit(self._idle[0], pause=False, changes=[label])["Id"]
            except APIError as error:
                if not self._daemon.is_running(self._idle[0]):
                    raise
                raise SnapshotFailed("sandbox", f"Docker: {explain(error)}") from None
            self._snapshots.append(self.image)
            self._release()

    def restoration(self, restore: Restore, path: Collection[str]) -> bytes:
        """Return the archive that gives `image` the original's programs back. `path` lists the PATH's folders."""
        with self._unstarted(self._original) as original, self._unstarted(self.image) as changed:
            return Restoration(self._daemon, original, changed, restore, path).archive(self._changes)

    def keep(self, container: str, channel: socket.socket, mounts: Iterable[str]) -> None:
        """Keep a container whose command has ended. It ends when `channel` closes, also if this process is killed."""
        self._idle = (container, channel)
        self._mounts = list(mounts)
        self._lost = False
        self.unwritten = {}

    def unchanged(self) -> None:
        """Note that the command after `begin` never started, so that the root is still `image`."""
        self._lost = False

    def collect(self, max_bytes: int) -> tuple[Files, list[str]]:
        self._require_not_lost()
        if self._idle:
            return self._read(self._idle[0], max_bytes)
        with self._unstarted(self.image) as container:
            self._daemon.write(container, self.unwritten)
            return self._read(container, max_bytes)

    def discard(self) -> None:
        self._release()
        for snapshot in reversed(self._snapshots):
            self._daemon.remove_snapshot(snapshot)

    @contextmanager
    def _unstarted(self, image: str) -> Iterator[str]:
        """Yield a container from which to read an image's files."""
        labels = {EXPIRY_LABEL: expiry()}
        container = self._daemon.api.create_container(image, ["never-started"], labels=labels, working_dir="/")["Id"]
        try:
            yield container
        finally:
            self._daemon.remove(container)

    def _read(self, container: str, max_bytes: int) -> tuple[Files, list[str]]:
        inside = (path for path in map(PurePosixPath, self._mounts) if path.is_relative_to(self._workdir))
        mounted = [str(path.relative_to(self._workdir)) for path in inside]
        try:
            chunks = self._daemon.api.get_archive(container, self._workdir)[0]
        except APIError:  # The agent has removed its workspace or made it a loop of links, or the container is gone.
            if self._idle and not self._daemon.is_running(container):
                raise
            return {}, []
        try:
            return unpack(chunks, max_bytes, mounted)
        except tarfile.TarError as error:
            raise Fault("sandbox", f"its workspace could not be read: {error}") from None
        finally:
            chunks.close()

    def _release(self) -> None:
        if self._idle:
            container, channel = self._idle
            self._idle = None
            with channel:
                self._daemon.remove(container)
            with suppress(NotFound):  # Docker may be removing it by itself, and holds its image until then.
                self._daemon.api.wait(container, condition="removed", timeout=EXPIRY_S)

    def _require_not_lost(self) -> None:
        if self._lost:
            raise Fault("sandbox", "its root was lost with an earlier command")
