"""A task's files on disk, and the paths that it gives them in the workspace."""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, texts
from clawtree.core.sandboxing import File
from clawtree.core.storage.disk import read_text

MAX_TASK_BYTES = 256 << 20
Tree = dict[str, File | None]


class Folder:
    """A folder's listing, searched by lower-case name. A path that is missing, or is no folder, is empty."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        try:
            self.names = sorted(os.listdir(path)) if path else []
        except (FileNotFoundError, NotADirectoryError):
            self.names = []
        # Of two spellings the one in lower case wins, which sorts last.
        self._spellings = {name.lower(): name for name in self.names}

    def __contains__(self, name: str) -> bool:
        return name in self._spellings

    def find(self, name: str) -> Path | None:
        return self.path / self._spellings[name] if self.path and name in self._spellings else None


class TaskFiles:
    """Reads one task's files, up to the size limit and through no link that leaves `root`."""

    def __init__(self, root: Path, contents: bool) -> None:
        """Read below `root`. Without `contents`, files are checked and come back empty."""
        self._root = root
        self._contents = contents
        self._size = 0
        self._trees: dict[Path, Tree] = {}

    def holds(self, path: Path) -> bool:
        """Return whether a path lies in the task, wherever its links lead."""
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._root))

    def within(self, path: Path) -> Path:
        """Return `path`, unless a link takes it out of the task."""
        require(self.holds(path), f"{path} leads out of its task; put a copy in its place")
        return path

    def file(self, path: Path) -> File:
        return self._read(str(self.within(path)))

    def tree(self, top: Path | None) -> Tree:
        """Read all that is below `top`. A folder counts towards the size limit once, however often it is read."""
        if top is None:
            return {}
        if top not in self._trees:
            if top.is_symlink() or top.parent != self._root:
                self.within(top)
            self._trees[top] = dict(self._walk(str(top), ""))
        return dict(self._trees[top])

    def scripts(self, top: Path, *others: str) -> Tree:
        """Read a tree, and strip the byte-order mark and CRs from its `.sh` files and from `others`.

        Bash would take either as part of a command.
        """
        tree = self.tree(top)
        if not self._contents:
            return tree
        for name, file in tree.items():
            if file and (name.lower().endswith(".sh") or name in others):
                with suppress(InputError):  # A script that is no text, such as an installer with a binary tail, stays.
                    tree[name] = File(read_text(top / name).encode(), file.executable)
        return tree

    def _walk(self, folder: str, prefix: str) -> Iterator[tuple[str, File | None]]:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.is_symlink():
                inside = entry.is_file() and Path(entry.path).resolve().is_relative_to(self._root.resolve())
                require(inside, f"{entry.path} is a link to a folder, or out of its task; put a copy in its place")
            if entry.is_dir():
                yield prefix + entry.name, None
                yield from self._walk(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, self._read(entry.path)

    def _read(self, path: str) -> File:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not an ordinary file; remove it")
        self._size += status.st_size
        if self._size > MAX_TASK_BYTES:
            raise InputError(f"{path} takes its task to {self._size >> 20} MB; the limit is {MAX_TASK_BYTES >> 20} MB")
        return File(Path(path).read_bytes(), os.access(path, os.X_OK)) if self._contents else _UNREAD


_UNREAD = File(b"")


def workspace_path(where: object, path: object, workdir: str) -> str:
    """Return `path` relative to the workspace, whose top is `.`. A path that leaves it is refused."""
    if not isinstance(path, str) or not path.strip():
        raise InputError(f"{where} must be a path, as text")
    whole = posixpath.normpath(posixpath.join(workdir, path.strip()))
    if not f"{whole}/".startswith(f"{workdir}/"):
        raise InputError(f"{where} {path} is outside {workdir}; put it inside")
    name = whole[len(workdir) + 1 :].encode(errors="replace")
    if b"\0" in name or max(map(len, name.split(b"/"))) > 255:
        raise InputError(f"{where} {path[:60]!r} cannot be a file's name; shorten or correct it")
    return name.decode() or "."


def read_editable(where: object, fields: Fields, workdir: str) -> tuple[str, ...] | None:
    """Return a task's `editable_inputs`, relative to the workspace, or `None` where it does not say."""
    if "editable_inputs" not in fields:
        return None
    listed = texts(where, fields, "editable_inputs")
    return tuple(workspace_path(f"{where}: the editable input", path, workdir) for path in listed)


def require_writable(where: object, tree: Tree) -> None:
    """Refuse a tree in which one path is both a file and a folder."""
    require(not tree.get("."), f"{where}: a file has the path of its folder; give it a name")
    for name in tree:
        parent = name
        while parent := parent.rpartition("/")[0]:
            if tree.get(parent):
                raise InputError(f"{where}: {parent} is both a file and the folder of {name}; rename one")
