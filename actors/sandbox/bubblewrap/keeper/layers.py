"""Reading an image's layers as overlayfs would merge them. It is a program, since it runs under `as_image_root`.

Its standard input is the marshalled name of one of its functions with its arguments, and its output is the result.
"""

from __future__ import annotations

import marshal
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

_OPAQUE = "user.overlay.opaque"
_DEEPEST = 64
"""The deepest folder in which changes are looked for. No program that tests call lies deeper."""


def main() -> None:
    name, *arguments = marshal.load(sys.stdin.buffer)
    try:
        marshal.dump(globals()[name](*arguments), sys.stdout.buffer)
    except OSError as error:
        sys.exit(str(error))


def copy(layers: list[str], path: str, into: str) -> None:
    """Fill a folder with what the image has in another, with owners, modes, times and hard links."""
    copies: dict[tuple[int, int], str] = {}
    folders = []
    for name, source in _walk(_find(layers, path), into):
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            os.makedirs(name, exist_ok=True)
            folders.append((source, name))
        elif first := copies.get((status.st_dev, status.st_ino)):
            os.link(first, name, follow_symlinks=False)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copyfile(source, name, follow_symlinks=False)
            _copy_status(source, name)
            copies[status.st_dev, status.st_ino] = name
    for source, name in folders:
        _copy_status(source, name)


def fill_if_empty(layers: list[str], path: str, into: str) -> None:
    """Do as `copy`, if the image has a folder at the path and `into` is empty.

    A running container may put links into that folder meanwhile. So the files are copied beside it, and then moved in.
    """
    if not any(map(_is_folder, _find(layers, path))) or os.listdir(into):
        return
    beside = f"{into}-filling"
    copy(layers, path, beside)
    for name in os.listdir(beside):
        os.rename(f"{beside}/{name}", f"{into}/{name}")
    _copy_status(_find(layers, path)[0], into)
    os.rmdir(beside)


def read(layers: list[str], paths: list[str], max_bytes: int) -> dict[str, tuple[bytes, bool, bool] | None]:
    """Return what fits of the image's files at and below these paths, as the fields of a `File`."""
    files: dict[str, tuple[bytes, bool, bool] | None] = {}
    for path in paths:
        for name, source in _walk(_find(layers, path), path):
            status = os.lstat(source)
            if stat.S_ISDIR(status.st_mode):
                files[name] = None
            elif stat.S_ISLNK(status.st_mode):
                files[name] = (os.fsencode(os.readlink(source)), False, True)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
                max_bytes -= status.st_size
                with open(source, "rb") as file:
                    files[name] = (file.read(), bool(status.st_mode & stat.S_IXUSR), False)
    return files


def changes(layers: list[str], upper: str, copied_at_ns: int) -> list[str]:
    """Return the paths that a container has added, changed or removed, with the folders above them.

    If `upper` is a copy of the image and no overlay, `copied_at_ns` is when it was complete.
    """
    changed = set()
    for top, folders, files, descriptor in os.fwalk(upper):
        folder = top[len(upper) :]
        for name in folders + files:
            with suppress(OSError):
                if os.lstat(name, dir_fd=descriptor).st_ctime_ns > copied_at_ns:
                    changed.add(f"{folder}/{name}")
        if os.fstat(descriptor).st_ctime_ns > copied_at_ns and (copied_at_ns or _is_opaque(descriptor)):
            removed = _names(_find(layers, folder)).difference(folders, files)
            changed.update(f"{folder}/{name}" for name in removed)
        if folder.count("/") >= _DEEPEST:
            folders.clear()
    return sorted(changed)


def _find(layers: list[str], path: str) -> list[str]:
    """Return the layers' entries that make up a path, top first: none, one file, or the folders that merge."""
    entries = layers[::-1]
    for name in filter(None, os.path.normpath(f"/{path}").split("/")):  # A `..` would lead out of the layers.
        entries = _child(entries, name)
    return entries


def _child(entries: list[str], name: str) -> list[str]:
    found: list[str] = []
    for parent in filter(_is_folder, entries):
        path = f"{parent}/{name}"
        if not os.path.lexists(path):
            continue
        if not _is_folder(path):
            is_whiteout = stat.S_ISCHR(os.lstat(path).st_mode)
            return found if found or is_whiteout else [path]
        found.append(path)
        if _is_opaque(path):
            break
    return found


def _walk(entries: list[str], name: str) -> Iterator[tuple[str, str]]:
    """Yield the path under `name`, and the file in a layer, of a merged entry and all below it. Folders come first."""
    if entries:
        yield name, entries[0]
    for child in _names(entries):
        yield from _walk(_child(entries, child), f"{name}/{child}")


def _names(entries: list[str]) -> set[str]:
    return {name for folder in filter(_is_folder, entries) for name in os.listdir(folder)}


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _is_opaque(folder: str | int) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def _copy_status(source: str, path: str) -> None:
    status = os.lstat(source)
    os.lchown(path, status.st_uid, status.st_gid)  # This clears a setuid bit, so the mode comes after it.
    shutil.copystat(source, path, follow_symlinks=False)
