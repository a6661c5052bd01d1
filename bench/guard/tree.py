"""Listing and changing files in folders that the agent may have locked."""

import os
import stat

_OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)
"""The errors of a live container, where running programs remove folders, and other users close theirs."""


class Tree:
    """A listing of all that lies under a folder. Inside `with`, its folders are unlocked."""

    def __init__(self, top: str, skipped: "list[str]") -> None:
        self.links: list[str] = []
        self.names: dict[str, set[str]] = {}
        """The entries of each folder."""
        self.disarmed: list[str] = []
        """What has been removed or disarmed here, for the rollout's notes."""
        self._top = top
        self._skipped = set(skipped)
        self._modes: list[tuple[str, int]] = []

    def __enter__(self) -> "Tree":
        waiting = [self._top]
        while waiting:
            folder = waiting.pop()
            self.names[folder] = set()
            try:
                self._unlock(folder)
                waiting += self._list(folder)
            except _OUT_OF_REACH:
                continue
        return self

    def _list(self, folder: str) -> "list[str]":
        """Record a folder's entries, and return its folders."""
        folders = []
        with os.scandir(folder) as entries:
            for entry in entries:
                self.names[folder].add(entry.name)
                if entry.is_symlink():
                    self.links.append(entry.path)
                elif entry.is_dir() and entry.path not in self._skipped:
                    folders.append(entry.path)
        return folders

    def __exit__(self, *exception: object) -> None:
        for folder, mode in reversed(self._modes):
            if os.path.isdir(folder):
                os.chmod(folder, mode)

    def _unlock(self, folder: str) -> None:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK) and not os.statvfs(folder).f_flag & os.ST_RDONLY:
            status = os.lstat(folder)
            if status.st_uid != os.geteuid():
                return
            mode = stat.S_IMODE(status.st_mode)
            os.chmod(folder, mode | stat.S_IRWXU)
            self._modes.append((folder, mode))


def read(path: str) -> bytes:
    """Return a regular file's content, whatever its mode. Anything else counts as empty."""
    if not os.path.isfile(path):
        return b""
    if not os.access(path, os.R_OK):
        os.chmod(path, os.stat(path).st_mode | stat.S_IRUSR)
    with open(path, "rb") as file:
        return file.read()


def replace(path: str, content: "bytes | None") -> None:
    """Put a new file in the place of a file or a link, or with `None` nothing. Other hard links are untouched."""
    if os.path.isdir(path) and not os.path.islink(path):
        return
    if os.path.lexists(path):
        os.unlink(path)
    if content is not None:
        with open(path, "xb") as file:
            file.write(content)
