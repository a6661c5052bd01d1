"""Loading the task set that `tasks=` names: a shipped set, GUI tasks, or files on disk."""

import os
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import get_args

from clawtree.bench.formats.stored import StoredTasks
from clawtree.bench.formats.subset import copy_subset
from clawtree.bench.gui_tasks import sources as gui
from clawtree.bench.tasks.shell_families import SETS, ShellTasks, Split
from clawtree.bench.tasks.task import TaskSet, Unreadable
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path

_SHIPPED: dict[str, tuple[str, Split]] = {
    "clawtree-bench": ("bench", "heldout"),
    "clawtree-bench:train": ("bench", "train"),
    **{f"{name}:{split}": (name, split) for name in SETS for split in get_args(Split)},
}


def resolve_source(source: str) -> str:
    """Return a name for the source that means the same from any working directory."""
    return source if source in _SHIPPED or _names_gui_tasks(source) else str(user_path(source).resolve())


def scan_tasks(source: str, seed: int = 0, limit: int | None = None) -> tuple[TaskSet, list[Unreadable]]:
    """Return the tasks that can be read, and what is wrong with each of the others."""
    if source in _SHIPPED:
        family, split = _SHIPPED[source]
        if family != "bench":
            return ShellTasks(split, seed, limit, family), []
        from clawtree.bench.suite.tasks import BenchTasks

        return BenchTasks(split, seed, limit), []
    if _names_gui_tasks(source):
        return gui.load_named(source, seed, limit), []
    device_tasks = gui.read_stored(_path(source), seed, limit)
    if device_tasks is not None:
        return device_tasks, []
    tasks = StoredTasks(_path(source), limit)
    return tasks, tasks.unreadable


def load_tasks(source: str, seed: int = 0, limit: int | None = None) -> TaskSet:
    """Load a task set, and refuse it if any of its tasks cannot be read."""
    tasks, unreadable = scan_tasks(source, seed, limit)
    if unreadable and len(tasks) + len(unreadable) > 1:
        path = shlex.quote(source)
        raise InputError(
            f"{unreadable[0].detail}. {len(unreadable)} of {len(tasks) + len(unreadable)} tasks cannot be read: "
            f"see `clawtree tasks list {path}`, or copy the sound ones with `clawtree tasks check {path} --clean DIR`"
        )
    if unreadable:
        raise InputError(unreadable[0].detail)
    return tasks


def require_subset_target(source: str, target: Path, flag: str) -> None:
    """Check that a subset can be copied to `target`, before the slow work of choosing its tasks."""
    origin = Path(resolve_source(source))
    require(origin.is_absolute(), f"{source} is shipped, and has no files to copy; leave {flag} out")
    require(
        gui.read_stored(_path(source), 0, 1) is None,
        f"{source} holds tasks on a device, which cannot be copied one by one; leave {flag} out",
    )
    require(not os.path.lexists(target), f"{flag} {target} is already there; name a new folder")
    require(not target.resolve().is_relative_to(origin), f"{flag} {target} lies within {source}; name a folder outside")


def write_subset(source: str, ids: Collection[str], target: str | os.PathLike[str], limit: int | None = None) -> None:
    """Copy these tasks, in their own format, to a new folder that loads with the same ids."""
    require(source not in _SHIPPED, f"{source} is shipped, and has no files to copy; give a folder or a file of tasks")
    copy_subset(StoredTasks(_path(source), limit), ids, user_path(target))


def _names_gui_tasks(source: str) -> bool:
    """Return whether a source is a shipped GUI set. A user's own folder called `apps` comes first."""
    return gui.is_named(source) and not os.path.exists(source)


def _path(source: str) -> Path:
    path = user_path(source).absolute()
    if ".." in path.parts:
        path = Path(os.path.realpath(path))
    require(
        os.path.exists(path),
        f"there are no tasks at {source}; give a folder or a file of tasks, "
        f"or one of: {', '.join([*_SHIPPED, *gui.NAMED])}",
    )
    return path
