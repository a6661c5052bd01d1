"""Loading the task set that `tasks=` names: a shipped set, GUI tasks, a table, or files on disk."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from clawtree.bench.formats.detection import holds_only_tables
from clawtree.bench.formats.importable import import_first, is_registry
from clawtree.bench.formats.stored import StoredTasks
from clawtree.bench.formats.subset import copy_subset
from clawtree.bench.gui_tasks import sources as gui
from clawtree.bench.tables.columns import PROMPT_COLUMNS
from clawtree.bench.tables.reader import (
    TRAINING_SPLITS,
    is_saved_data_set,
    names_hub_data_set,
    open_table,
    rows_in_memory,
    split_selectors,
)
from clawtree.bench.tables.recognition import is_table_file
from clawtree.bench.tables.subset import copy_rows
from clawtree.bench.tables.tasks import TableTasks
from clawtree.bench.tasks.choosing import Chosen, is_table, matching, readable_rows
from clawtree.bench.tasks.filters import TaskFilter, warn_of_unused_patterns
from clawtree.bench.tasks.settings import TaskSettings
from clawtree.bench.tasks.shell_families import SETS, ShellTasks, Split
from clawtree.bench.tasks.task import TaskSet, Unreadable
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import user_path

_SHIPPED: dict[str, tuple[str, Split]] = {
    "clawtree-bench": ("bench", "heldout"),
    "clawtree-bench:train": ("bench", "train"),
    **{f"{name}:{split}": (name, split) for name in SETS for split in get_args(Split)},
}


@dataclass(frozen=True)
class TableReading:
    """How a source is read if it is a table."""

    prompt: str | None = None
    """The prompt's column. Naming one makes any file of rows a table."""
    splits: Sequence[str] = TRAINING_SPLITS
    check: Callable[[str, Mapping[str, Any]], object] | None = None
    """Is given each row's place and metadata, and may refuse it."""
    rows: Any = None
    """Rows in memory, which the source then only names."""


def resolve_source(source: str) -> str:
    """Return a name for the source that means the same from any working directory."""
    if source in _SHIPPED or _names_gui_tasks(source) or names_hub_data_set(source):
        return source
    base, selectors = split_selectors(source)
    return ":".join([str(user_path(base).resolve()), *selectors])


def open_source(
    source: str, seed: int, limit: int | None, patterns: TaskFilter, reading: TableReading
) -> tuple[str, Chosen]:
    """Return a source's full name, and its chosen tasks. A table's rows are read only to match them with patterns."""
    if table := _table_tasks(source, reading):
        name = table.name
        found = Chosen(table, [])
    else:
        name = resolve_source(source)
        found = _other_tasks(source, seed, None if patterns else limit)
    chosen = matching(found, patterns, limit)
    require(
        len(chosen.tasks) or chosen.unreadable or not patterns,
        f"tasks.include and tasks.exclude leave no task of {source}; `clawtree tasks list` shows ids and categories",
    )
    return name, chosen


def scan_source(settings: TaskSettings, seed: int = 0) -> tuple[TaskSet, list[Unreadable]]:
    """Return the tasks of `tasks.source` that can be read, and what is wrong with each of the others."""
    patterns = TaskFilter(settings.include, settings.exclude)
    _, found = open_source(settings.source or "", seed, settings.limit, patterns, TableReading(settings.prompt))
    warn_of_unused_patterns([patterns])
    if is_table(found.tasks):
        found = readable_rows(found.tasks)
    return found.tasks, found.unreadable


def scan_tasks(source: str, seed: int = 0, limit: int | None = None) -> tuple[TaskSet, list[Unreadable]]:
    """Return the tasks that can be read, and what is wrong with each of the others."""
    return scan_source(TaskSettings(source, limit=limit), seed)


def load_tasks(source: str, seed: int = 0, limit: int | None = None) -> TaskSet:
    """Load a task set, and refuse it if any of its tasks cannot be read."""
    tasks, unreadable = scan_tasks(source, seed, limit)
    if unreadable:
        raise InputError(explain_unreadable(source, Chosen(tasks, unreadable)))
    return tasks


def explain_unreadable(source: str, found: Chosen) -> str:
    """Return the message with which a set is refused for its unreadable tasks."""
    detail = found.unreadable[0].detail
    total = len(found.tasks) + len(found.unreadable)
    if total == 1:
        return detail
    path = shlex.quote(source)
    return (
        f"{detail}. {len(found.unreadable)} of {total} tasks cannot be read: "
        f"see `clawtree tasks list {path}`, or copy the sound ones with `clawtree tasks check {path} --clean DIR`"
    )


def require_subset_target(source: str, target: Path, flag: str) -> None:
    """Check that a subset can be copied to `target`, before the slow work of choosing its tasks."""
    origin = Path(resolve_source(source))
    is_data_set = _is_table(source, prompt=None)
    require(is_data_set or origin.is_absolute(), f"{source} is shipped, and has no files to copy; leave {flag} out")
    require(
        is_data_set or gui.read_stored(_path(source), 0, 1) is None,
        f"{source} holds tasks on a device, which cannot be copied one by one; leave {flag} out",
    )
    require(not os.path.lexists(target), f"{flag} {target} is already there; name a new folder")
    require(not target.resolve().is_relative_to(origin), f"{flag} {target} lies within {source}; name a folder outside")


def write_subset(
    source: str,
    ids: Collection[str],
    target: str | os.PathLike[str],
    limit: int | None = None,
    prompt: str | None = None,
) -> None:
    """Copy these tasks, in their own format, to a new folder that loads with the same ids."""
    require(source not in _SHIPPED, f"{source} is shipped, and has no files to copy; give a folder or a file of tasks")
    if table := _table_tasks(source, TableReading(prompt)):
        copy_rows(table, ids, user_path(target))
    else:
        copy_subset(StoredTasks(_path(source), limit), ids, user_path(target))


def _table_tasks(source: str, reading: TableReading) -> TableTasks | None:
    """Open the source, if it is a table."""
    if reading.rows is not None:
        return TableTasks(source, rows_in_memory(reading.rows, source), reading.prompt, reading.check)
    if not _is_table(source, reading.prompt):
        return None
    table = open_table(source, reading.splits, [reading.prompt] if reading.prompt else PROMPT_COLUMNS)
    return TableTasks(table.name, table.rows, reading.prompt, reading.check)


def _is_table(source: str, prompt: str | None) -> bool:
    if source in _SHIPPED or _names_gui_tasks(source):
        return False
    base, selectors = split_selectors(source)
    path = user_path(base)
    if not os.path.exists(path):
        return names_hub_data_set(source)
    if not path.is_dir():
        if is_registry(path):
            raise import_first(source, "a Harbor registry")
        return is_table_file(path, has_named_prompt=bool(prompt)) and gui.read_stored(path.absolute(), 0, 1) is None
    if is_saved_data_set(path):
        return True
    return (bool(selectors) or gui.read_stored(path.absolute(), 0, 1) is None) and holds_only_tables(path)


def _other_tasks(source: str, seed: int, limit: int | None) -> Chosen:
    """Return the tasks of a source that is no table."""
    if source in _SHIPPED:
        family, split = _SHIPPED[source]
        if family != "bench":
            return Chosen(ShellTasks(split, seed, limit, family), [])
        from clawtree.bench.suite.tasks import BenchTasks

        return Chosen(BenchTasks(split, seed, limit), [])
    if _names_gui_tasks(source):
        return Chosen(gui.load_named(source, seed, limit), [])
    device_tasks = gui.read_stored(_path(source), seed, limit)
    if device_tasks is not None:
        return Chosen(device_tasks, [])
    tasks = StoredTasks(_path(source), limit)
    return Chosen(tasks, tasks.unreadable)


def _names_gui_tasks(source: str) -> bool:
    """Return whether a source is a shipped GUI set. A user's own folder called `apps` comes first."""
    return gui.is_named(source) and not os.path.exists(source)


def _path(source: str) -> Path:
    path = user_path(source).absolute()
    if ".." in path.parts:
        path = Path(os.path.realpath(path))
    require(
        os.path.exists(path),
        f"there are no tasks at {source}; give a folder or a file of tasks, a Hugging Face data set, "
        f"or one of: {', '.join([*_SHIPPED, *gui.NAMED])}",
    )
    return path
