"""A workspace as its difference from the task's files."""

import hashlib
import os
from pathlib import PurePosixPath

from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File, Files, Sandboxes

MAX_READ_BYTES = 64 << 20
"""The most that scoring reads of what an agent wrote."""


async def collect_changes(sandboxes: Sandboxes, sandbox_id: str, task: Task, max_bytes: int) -> Changes:
    """Return how a workspace differs from the task's files. Call it before the checker, which may write too.

    Only new and changed files count towards `max_bytes`. The largest of them are left out first.
    """
    before = with_folders(task.files)
    after, left_out = await sandboxes.collect(sandbox_id, max_bytes + sum(map(_size, before.values())))
    written = {}
    bytes_left = max_bytes
    for name, file in sorted(after.items(), key=lambda item: _size(item[1])):
        if name in before and before[name] == file:
            continue
        bytes_left -= _size(file)
        if bytes_left >= 0:
            written[name] = file
        else:
            left_out.append(name)
    unseen = set(left_out)
    gone = {name for name in before if name not in after}
    # A path below one that was left out may still be there.
    removed = {name for name in gone if unseen.isdisjoint([name, *map(str, PurePosixPath(name).parents)])}
    unseen |= gone - removed
    return Changes(dict(sorted(written.items())), sorted(removed), sorted(unseen), digest(task.files))


def apply_changes(task: Task, changes: Changes) -> dict[str, File | None]:
    """Return the workspace that these changes leave, without the paths that were left out."""
    absent = {*changes.removed, *changes.left_out}
    return {name: file for name, file in with_folders(task.files).items() if name not in absent} | changes.written


def with_folders(files: Files) -> dict[str, File | None]:
    """Return the files with normalised paths, and with a `None` for every folder above them."""
    named = {str(PurePosixPath(name)): file for name, file in files.items()}
    folders = dict.fromkeys(str(parent) for name in named for parent in PurePosixPath(name).parents)
    return {name: file for name, file in (folders | named).items() if name != "."}


def digest(files: Files) -> str:
    """Return the SHA-256 of the files' names and contents. Rollouts store it, so it must not change."""
    total = hashlib.sha256()
    for name, file in sorted(files.items()):
        if file:
            total.update(b"%b\0%d\0" % (os.fsencode(name), len(file.data)))
            total.update(file.data)
    return total.hexdigest()


def _size(file: File | None) -> int:
    return len(file.data) if file else 0
