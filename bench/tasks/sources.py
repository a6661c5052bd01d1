"""From a name or a path, as `tasks=` gives it, to a task set."""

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
    """A name that means the same from any working directory."""
    return source if source in _SHIPPED or _names_gui_tasks(source) else str(user_path(source).resolve())


def survey(source: str, seed: int = 0, limit: int | None = None) -> tuple[TaskSet, list[Unreadable]]:
    """The tasks that can be read, and what is wrong with each of the others."""
    if source in _SHIPPED:
        family, split = _SHIPPED[source]
        if family != "bench":
            return ShellTasks(split, seed, limit, family), []
        from clawtree.bench.suite.tasks import BenchTasks

        return BenchTasks(split, seed, limit), []
    if _names_gui_tasks(source):
        return gui.load_named(source, seed, limit), []
    if (on_devices := gui.read_stored(_path(source), seed, limit)) is not None:
        return on_devices, []
    tasks = StoredTasks(_path(source), limit)
    return tasks, tasks.unreadable


def load_tasks(source: str, seed: int = 0, limit: int | None = None) -> TaskSet:
    """Refuses a set with a task that cannot be read."""
    tasks, bad = survey(source, seed, limit)
    if bad and len(tasks) + len(bad) > 1:
        path = shlex.quote(source)
        raise InputError(
            f"{bad[0].detail}. {len(bad)} of {len(tasks) + len(bad)} tasks cannot be read: "
            f"see `clawtree tasks list {path}`, or copy the sound ones with `clawtree tasks check {path} --clean DIR`"
        )
    if bad:
        raise InputError(bad[0].detail)
    return tasks


def require_subset_target(source: str, target: Path, flag: str) -> None:
    """Before the work that chooses the tasks, which can take long."""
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
    """A user's own folder may be called `apps` or `desktop`."""
    return gui.is_named(source) and not os.path.exists(source)


def _path(source: str) -> Path:
    path = user_path(source).absolute()
    path = Path(os.path.realpath(path)) if ".." in path.parts else path
    require(
        os.path.exists(path),
        f"there are no tasks at {source}; give a folder or a file of tasks, "
        f"or one of: {', '.join([*_SHIPPED, *gui.NAMED])}",
    )
    return path
