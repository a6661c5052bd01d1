"""Folders that only one command sees, such as a checker's /tests, in a container where the agent's root still runs.

Their content lies in `STORE`, on the container's own disk, under an empty mount. The command gets a mount namespace
in which each is mounted at its path. The others could still remove or rename such a path or a folder above it, and
so take the mount away. The kernel refuses that for a mount point of their own namespace, wherever it is reached
from. So each of those folders is *pinned*: bound out of sight, on top of `STORE`, and mounted over there.
"""

from __future__ import annotations

import os
from contextlib import ExitStack

from clawtree.actors.sandbox.live.inside import files, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

STORE = "/opt/.clawtree"
_ROOT = (0, 0)


class PrivateFolders:
    """The private folders of one container's commands. Make it before anything else runs there."""

    def __init__(self) -> None:
        os.makedirs(os.path.realpath(STORE), 0o755, exist_ok=True)
        self._top = os.path.realpath(STORE)
        self._store = os.open(self._top, os.O_RDONLY | os.O_DIRECTORY)
        self._made = 0
        self._pinned: set[str] = set()
        self._cover()
        self._pin(os.path.dirname(self._top))

    def make(
        self, folders: dict[str, list[files.Entry]], content: BinaryIO, owner: files.Owner, closing: ExitStack
    ) -> dict[str, str]:
        """Write a command's folders, which last until `closing`. Return their names in the store, by path."""
        names = {}
        for path, entries in folders.items():
            self._made += 1
            name = str(self._made)
            closing.callback(files.remove_at, name, self._store)
            with files.opened(name, owner, self._store) as folder:
                os.fchmod(folder, 0o777)
                files.write(entries, content, owner, folder)
            names[path] = name
            if not any(path.startswith(f"{other}/") for other in folders):
                self._pin(path)
        return names

    def lay_over(self, entries: list[files.Entry], content: BinaryIO) -> None:
        """Mount files for the whole container, each over an empty one if its path is new."""
        for path, kind, size in entries:
            self._made += 1
            files.write([(str(self._made), kind, size)], content, _ROOT, self._store)
            if not os.path.isfile(path):
                files.write([(path, files.PLAIN, 0)], content, _ROOT)
            kernel.mount(f"/proc/self/fd/{self._store}/{self._made}", path, flags=kernel.BIND)

    def enter(self, names: dict[str, str]) -> None:
        """Give this process, a command to be, its own view with the folders in it."""
        os.fchdir(self._store)  # The working directory moves to the new namespace, as no descriptor does.
        kernel.unshare_mounts()
        for path, name in sorted(names.items()):
            os.makedirs(path, 0o755, exist_ok=True)
            kernel.mount(name, path, flags=kernel.BIND)
        os.chdir("/")

    def _pin(self, path: str) -> None:
        """Make a path a chain of real folders, none of which can be removed or renamed."""
        if path == "/" or path in self._pinned:
            return
        self._pin(os.path.dirname(path))
        with files.opened(path, maker=_ROOT) as folder:
            kernel.mount(f"/proc/self/fd/{folder}", self._top, flags=kernel.BIND)
            self._cover()
            if not os.path.samestat(os.fstat(folder), os.lstat(path)):
                raise OSError(f"{path} was replaced as it was being mounted")
        self._pinned.add(path)

    def _cover(self) -> None:
        kernel.mount("tmpfs", self._top, "tmpfs", kernel.READ_ONLY)
