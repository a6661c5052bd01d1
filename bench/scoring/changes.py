"""A workspace as its difference from the task's files."""

import hashlib
import os
from pathlib import PurePosixPath

from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import File, Files, Sandboxes

MAX_READ_BYTES = 64 << 20
"""The most that scoring reads of what an agent wrote."""


async def collect_changes(sandboxes: Sandboxes, box: str, task: Task, max_bytes: int) -> Changes:
    """Only new and changed files count towards `max_bytes`. Call it before the checker, which may write too."""
    before = with_folders(task.files)
    after, left_out = await sandboxes.collect(box, max_bytes + sum(map(_size, before.values())))
    written = {}
    for name, file in sorted(after.items(), key=lambda item: _size(item[1])):
        if name not in before or before[name] != file:
            if (max_bytes := max_bytes - _size(file)) >= 0:
                written[name] = file
            else:
                left_out.append(name)
    unseen = set(left_out)
    gone = {name for name in before if name not in after}
    removed = {name for name in gone if unseen.isdisjoint([name, *map(str, PurePosixPath(name).parents)])}
    unseen |= gone - removed
    return Changes(dict(sorted(written.items())), sorted(removed), sorted(unseen), digest(task.files))


def apply_changes(task: Task, changes: Changes) -> dict[str, File | None]:
    """Without the paths that were left out."""
    absent = {*changes.removed, *changes.left_out}
    return {name: file for name, file in with_folders(task.files).items() if name not in absent} | changes.written


def with_folders(files: Files) -> dict[str, File | None]:
    named = {str(PurePosixPath(name)): file for name, file in files.items()}
    folders = dict.fromkeys(str(parent) for name in named for parent in PurePosixPath(name).parents)
    return {name: file for name, file in (folders | named).items() if name != "."}


def digest(files: Files) -> str:
    total = hashlib.sha256()
    for name, file in sorted(files.items()):
        if file:
            total.update(b"%b\0%d\0" % (os.fsencode(name), len(file.data)))
            total.update(file.data)
    return total.hexdigest()


def _size(file: File | None) -> int:
    return len(file.data) if file else 0
