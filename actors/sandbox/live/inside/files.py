"""Reading and writing a container's files while the agent's processes run.

A path is first resolved by the text of its links, and then opened one name at a time, following none. So a link such
as /proc/self/fd/3 never leads to what only this process holds.
"""

from __future__ import annotations

import errno
import heapq
import marshal
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

TYPE_CHECKING = False  # `typing` is slow to import, and every container's start would wait for it.
if TYPE_CHECKING:
    from typing import BinaryIO

    Entry = tuple[str, str, int]
    """A path, its kind, and the size of its content."""
    Owner = tuple[int, int]

FOLDER = "folder"
LINK = "link"
PROGRAM = "program"
PLAIN = "plain"
LEFT_OUT = "left out"

_CHUNK_BYTES = 1 << 20
_DEEPEST = 64
_LONGEST_PATH = 4096
"""Folders past these limits are left out. Opening each name by name would keep this process from answering in time."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_READ_LAST = {"node_modules", ".venv", "venv", ".git"}


@contextmanager
def opened(path: str, maker: Owner | None = None, root: int | None = None) -> Iterator[int]:
    """Open a folder whose path has no link. With a `maker`, make each part, in place of whatever is in the way."""
    folder = os.open("/", _FOLDER) if root is None else os.dup(root)
    try:
        for name in filter(None, path.split("/")):
            if maker:
                _make_folder(name, folder, maker)
            inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def write(entries: list[Entry], content: BinaryIO, owner: Owner, root: int | None = None) -> None:
    """Write entries in place of whatever is there. Their paths are absolute, or relative to the folder `root`."""
    for path, kind, size in entries:
        parent, name = (path, "") if kind == FOLDER else os.path.split(path)
        with opened(_resolved_folder(parent) if root is None else parent, owner, root) as folder:
            if kind == LINK:
                remove_at(name, folder)
                os.symlink(os.fsdecode(content.read(size)), name, dir_fd=folder)
                _give(name, folder, owner)
            elif kind != FOLDER:
                with open(_create(name, folder, 0o755 if kind == PROGRAM else 0o644), "wb") as file:
                    for start in range(0, size, _CHUNK_BYTES):
                        file.write(content.read(min(_CHUNK_BYTES, size - start)))
                _give(name, folder, owner)


def remove(path: str) -> None:
    parent, name = os.path.split(path.rstrip("/"))
    with suppress(FileNotFoundError, NotADirectoryError), opened(os.path.realpath(parent)) as folder:
        remove_at(name, folder)


def remove_at(name: str, parent: int) -> None:
    try:
        os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        with opened(name, root=parent) as folder:
            for inner in os.listdir(folder):
                remove_at(inner, folder)
        os.rmdir(name, dir_fd=parent)


def read(pipe: BinaryIO, paths: list[str], max_bytes: int, max_entries: int, follow: bool, recursive: bool) -> None:
    """Send what fits of the paths, smallest first: each a marshalled `Entry`, followed by its content."""
    found = []
    for path, real, status in _walk(paths, max_entries, follow, recursive):
        if status is None:
            marshal.dump((path, LEFT_OUT, 0), pipe, 2)
        elif stat.S_ISDIR(status.st_mode):
            marshal.dump((path, FOLDER, 0), pipe, 2)
        else:
            found.append((status.st_size, path, real, status.st_mode))
    for size, path, real, mode in sorted(found):
        try:
            if stat.S_ISLNK(mode):
                with opened(os.path.dirname(real)) as folder:
                    target = os.fsencode(os.readlink(os.path.basename(real), dir_fd=folder))
                marshal.dump((path, LINK, len(target)), pipe, 2)
                pipe.write(target)
                continue
            if not stat.S_ISREG(mode) or size > max_bytes:
                raise OSError
            file = _open_regular(real)
        except OSError:
            marshal.dump((path, LEFT_OUT, 0), pipe, 2)
            continue
        max_bytes -= size
        marshal.dump((path, PROGRAM if mode & stat.S_IXUSR else PLAIN, size), pipe, 2)
        with file:
            _send(file, size, pipe)


def read_small(path: str, max_bytes: int) -> bytes:
    """Return the start of a regular file, and nothing for any other path."""
    with suppress(OSError), _open_regular(os.path.realpath(path)) as file:
        return file.read(min(max_bytes, os.fstat(file.fileno()).st_size))
    return b""


def _walk(
    paths: list[str], max_entries: int, follow: bool, recursive: bool
) -> Iterator[tuple[str, str, os.stat_result | None]]:
    """Yield each path with its real path and its status, which is `None` for a folder that was not read to its end."""
    folders: list[tuple[bool, int, str, str]] = []  # A heap: shallow folders come first, and the bulky ones last.
    for path in paths:
        with suppress(OSError, RecursionError):
            parent, name = os.path.split(os.path.realpath(path) if follow else path)
            parent = os.path.realpath(parent)
            with opened(parent) as folder:
                status = os.lstat(name or ".", dir_fd=folder)
            yield path, os.path.join(parent, name), status
            if recursive and stat.S_ISDIR(status.st_mode):
                heapq.heappush(folders, (False, 0, path, os.path.join(parent, name)))
    while folders:
        bulky, depth, path, real = heapq.heappop(folders)
        try:
            if real.count("/") > _DEEPEST or len(real) > _LONGEST_PATH:
                raise OSError
            with opened(real) as folder, os.scandir(folder) as entries:
                for entry in entries:
                    max_entries -= 1
                    if max_entries < 0:
                        raise OSError
                    inner = (os.path.join(path, entry.name), os.path.join(real, entry.name))
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        yield (*inner, status)
                        if stat.S_ISDIR(status.st_mode):
                            heapq.heappush(folders, (bulky or entry.name in _READ_LAST, depth + 1, *inner))
        except OSError:
            yield path, real, None


def _send(file: BinaryIO, size: int, pipe: BinaryIO) -> None:
    """Send exactly `size` bytes, even of a file that shrinks meanwhile."""
    for start in range(0, size, _CHUNK_BYTES):
        wanted = min(_CHUNK_BYTES, size - start)
        data = b""
        with suppress(OSError):
            data = file.read(wanted) or b""
        pipe.write(data.ljust(wanted, b"\0"))


def _open_regular(real: str) -> BinaryIO:
    with opened(os.path.dirname(real)) as folder:
        descriptor = os.open(os.path.basename(real), _READ, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{real} is no regular file")
    return open(descriptor, "rb")


def _resolved_folder(path: str) -> str:
    """Resolve the links that lead to folders. Any other link is in the way."""
    resolved = "/"
    for name in filter(None, path.split("/")):
        resolved = os.path.normpath(os.path.join(resolved, name))
        if os.path.islink(resolved) and os.path.isdir(os.path.realpath(resolved)):
            resolved = os.path.realpath(resolved)
    return resolved


def _make_folder(name: str, parent: int, owner: Owner) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return
        os.unlink(name, dir_fd=parent)
    os.mkdir(name, 0o755, dir_fd=parent)
    _give(name, parent, owner)


def _create(name: str, folder: int, mode: int) -> int:
    try:
        remove_at(name, folder)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # It is a mount point, such as /etc/hosts.
        return os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)


def _give(name: str, folder: int, owner: Owner) -> None:
    os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)
