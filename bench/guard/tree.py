"""Listing and changing files in folders that the agent may have locked."""

import os
import stat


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
            self._unlock(folder)
            names: set[str] = set()
            self.names[folder] = names
            with os.scandir(folder) as entries:
                for entry in entries:
                    names.add(entry.name)
                    if entry.is_symlink():
                        self.links.append(entry.path)
                    elif entry.is_dir() and entry.path not in self._skipped:
                        waiting.append(entry.path)
        return self

    def __exit__(self, *exception: object) -> None:
        for folder, mode in reversed(self._modes):
            os.chmod(folder, mode)

    def _unlock(self, folder: str) -> None:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK) and not os.statvfs(folder).f_flag & os.ST_RDONLY:
            mode = stat.S_IMODE(os.lstat(folder).st_mode)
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
