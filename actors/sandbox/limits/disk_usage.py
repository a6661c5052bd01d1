"""Measuring what a sandbox holds on a disk, also while its agent works there. No link of the agent's is followed.

Locked folders count, and so do deleted files that a process holds open. A walk cannot see deleted files that are held
only in a socket's queue or by a thread with its own descriptors. Unless Clawtree runs as root, it cannot see those
that are only mapped, or held by a process that forbids tracing.
"""

import functools
import math
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from clawtree.actors.sandbox.limits.cgroups import read_counters

MAX_DEPTH = 256
"""The deepest folder that is measured. A walk holds a descriptor for each level, so deeper ones count as endless."""
_GONE = (FileNotFoundError, NotADirectoryError, ProcessLookupError)
_MOVED = (*_GONE, PermissionError)


class Space(NamedTuple):
    """An amount of disk: bytes, and inodes."""

    size: float = 0
    files: float = 0

    def plus(self, other: "Space") -> "Space":
        return Space(self.size + other.size, self.files + other.files)

    def beyond(self, other: "Space") -> "Space":
        """Return how far this exceeds another amount, in each measure, and never less than 0."""
        return Space(max(0, self.size - other.size), max(0, self.files - other.files))

    def least(self, other: "Space") -> "Space":
        return Space(min(self.size, other.size), min(self.files, other.files))

    def most(self, other: "Space") -> "Space":
        return Space(max(self.size, other.size), max(self.files, other.files))

    def times(self, factor: float) -> "Space":
        return Space(self.size * factor, self.files * factor)

    def exceeds(self, other: "Space") -> bool:
        return self.size > other.size or self.files > other.files


ENDLESS = Space(math.inf, math.inf)


def measure(folder: Path, processes: Iterable[Path] = (), ceiling: Space = ENDLESS, strict: bool = False) -> Space:
    """Measure a folder, and the deleted files that `processes` (folders of /proc) still hold. Stop past `ceiling`.

    If `strict`, raise `PermissionError` for another user's closed folder, and do not pass over it.
    """
    size = 0
    files = 0
    seen: set[int] = set()
    with ExitStack() as stack:
        try:
            for found in (_deleted(processes), _walk(folder, stack, _GONE if strict else _MOVED)):
                for status in found:
                    files += 1
                    if status.st_blocks and status.st_ino not in seen:
                        seen.add(status.st_ino)
                        size += status.st_blocks * 512
                    if size > ceiling.size or files > ceiling.files:
                        return Space(size, files)
        except RecursionError:
            return ENDLESS
    return Space(size, files)


def measure_deleted(processes: Iterable[Path]) -> Space:
    """Measure only the deleted files that `processes` still hold."""
    blocks = [status.st_blocks for status in _deleted(processes)]
    return Space(sum(blocks) * 512, len(blocks))


def written_bytes(processes: Iterable[Path]) -> int:
    """Return all that these processes and their ended children have written, by `write` or through a mapping.

    It is an upper bound on what they hold, and far cheaper than `measure`.
    """
    total = 0
    for process in processes:
        with suppress(OSError):
            counters = read_counters(process / "io")
            total += max(counters.get("wchar:", 0), counters.get("write_bytes:", 0))
    return total


def _walk(folder: Path, stack: ExitStack, ignored: tuple[type[OSError], ...]) -> Iterator[os.stat_result]:
    """Yield the status of all that lies under a folder, depth first. Raise `RecursionError` past `MAX_DEPTH`."""
    levels: list[tuple[int, list[str], ExitStack]] = []  # Each open folder, its unvisited subfolders, and its closer.

    @stack.callback
    def close_levels() -> None:
        while levels:
            levels.pop()[2].close()

    def enter(name: str, parent: int | None) -> Iterator[os.stat_result]:
        with ExitStack() as opening:
            descriptor = _open_folder(name, parent, opening)
            levels.append((descriptor, [], opening.pop_all()))
        with os.scandir(descriptor) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except ignored:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    levels[-1][1].append(entry.name)
                yield status

    yield from enter(str(folder), None)
    while levels:
        descriptor, inner, opened = levels[-1]
        if not inner:
            levels.pop()
            opened.close()
        elif len(levels) > MAX_DEPTH:
            raise RecursionError
        else:
            with suppress(*ignored):
                yield from enter(inner.pop(), descriptor)


def _open_folder(name: str, parent: int | None, stack: ExitStack) -> int:
    """Open a folder. One that the agent has locked is unlocked until `stack` closes, which root does not need."""
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        path = f"/proc/self/fd/{handle}"
        mode = stat.S_IMODE(os.fstat(handle).st_mode)
        unlocked = mode | 0o500 if os.geteuid() else mode
        if unlocked != mode:
            os.chmod(path, unlocked)
        descriptor = os.open(path, os.O_RDONLY)
    finally:
        os.close(handle)
    stack.callback(os.close, descriptor)
    if unlocked != mode:
        stack.callback(_lock_again, descriptor, unlocked, mode)
    return descriptor


def _lock_again(descriptor: int, unlocked: int, mode: int) -> None:
    if stat.S_IMODE(os.fstat(descriptor).st_mode) == unlocked:
        os.fchmod(descriptor, mode)


def _deleted(processes: Iterable[Path]) -> Iterator[os.stat_result]:
    seen: set[int] = set()
    for process in processes:
        for path in _held_paths(process):
            try:
                status = os.stat(path)
            except OSError:
                continue
            on_disk = stat.S_ISREG(status.st_mode) and status.st_dev != memory_device()
            if on_disk and not status.st_nlink and status.st_ino not in seen:
                seen.add(status.st_ino)
                yield status


def _held_paths(process: Path) -> Iterator[str]:
    with suppress(*_MOVED):
        yield from (f"{process}/fd/{name}" for name in os.listdir(process / "fd"))
    if os.geteuid() == 0:  # No one else may look at a mapped file.
        with suppress(*_MOVED):
            for line in (process / "maps").read_bytes().splitlines():
                if line.endswith(b" (deleted)"):
                    start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                    yield f"{process}/map_files/{start:x}-{end:x}"


@functools.cache
def memory_device() -> int:
    """Return the device number of files that lie in memory and in no folder."""
    with open(os.memfd_create("clawtree"), "rb") as file:
        return os.fstat(file.fileno()).st_dev
