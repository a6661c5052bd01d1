"""Choosing among a source's tasks: by patterns, up to a limit, and without those that cannot be read."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from clawtree.bench.formats.stored import StoredTasks
from clawtree.bench.tables.tasks import TableTasks
from clawtree.bench.tasks.filters import TaskFilter
from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import Need, Task, TaskSet, Unreadable, needs_of
from clawtree.core.errors import InputError


@dataclass(frozen=True)
class Chosen:
    """The tasks to use, and those that would have been used if they could be read."""

    tasks: TaskSet
    unreadable: list[Unreadable]


def is_table(tasks: TaskSet) -> bool:
    """Return whether the tasks are rows, which may be too many to walk and are checked only when they are read."""
    return "chat" in tasks.needs


def matching(found: Chosen, patterns: TaskFilter, limit: int | None) -> Chosen:
    """Return the first `limit` tasks that the patterns admit. Without patterns, no task is read."""
    tasks = found.tasks
    if not patterns:
        is_cut = limit is not None and limit < len(tasks)
        return Chosen(Selection(tasks, range(limit or 0)), found.unreadable) if is_cut else found
    indices: list[int] = []
    broken_rows = {}
    for index in range(len(tasks)):
        if len(indices) == limit:
            break
        try:
            if patterns.admits(tasks.about(index), partial(_metadata, tasks, index)):
                indices.append(index)
        except InputError as error:
            broken_rows[index] = unreadable_row(tasks, index, error)
    # A broken row keeps its place, so that mending it moves no other across a held-out split.
    indices += [index for index, row in broken_rows.items() if patterns.may_admit(row.id)]
    indices = sorted(indices)[:limit]
    unreadable = [each for each in found.unreadable if patterns.may_admit(each.id)]
    return Chosen(Selection(tasks, indices, _needs(tasks, indices)), unreadable)


def readable_rows(tasks: TaskSet) -> Chosen:
    """Read every row of a table, and return those that are sound tasks with ids of their own."""
    indices = []
    unreadable = []
    places: dict[str, str] = {}
    for index in range(len(tasks)):
        try:
            about = tasks.about(index)
        except InputError as error:
            unreadable.append(unreadable_row(tasks, index, error))
            continue
        if about.id in places:
            detail = f"{about.path} has the same `task_id` as {places[about.id]}; give each row its own"
            unreadable.append(Unreadable(f"{about.id}#{index + 1}", about.path, "invalid", detail))
        else:
            places[about.id] = about.path
            indices.append(index)
    return Chosen(Selection(tasks, indices) if unreadable else tasks, unreadable)


def unreadable_row(tasks: TaskSet, index: int, error: InputError) -> Unreadable:
    """Describe the row of a table that raised `error`. The error of any other kind of task is raised again."""
    while isinstance(tasks, Selection):
        index = tasks.indices[index]
        tasks = tasks.whole
    if not isinstance(tasks, TableTasks):
        raise error
    return Unreadable(tasks.id_of(index), tasks.rows.where(index), "invalid", str(error))


def _outline(tasks: TaskSet, index: int) -> Task:
    """Return a task, without the contents of its files where those would have to be read from the disk."""
    return tasks.refs[index].read(False) if isinstance(tasks, StoredTasks) else tasks[index]


def _metadata(tasks: TaskSet, index: int) -> dict[str, Any]:
    return _outline(tasks, index).metadata


def _needs(tasks: TaskSet, indices: list[int]) -> dict[Need, str] | None:
    """Return what some stored tasks need, so that one which is left out asks nothing of the run."""
    if not isinstance(tasks, StoredTasks):
        return None
    needs: dict[Need, str] = {}
    for index in indices:
        needs = needs_of(_outline(tasks, index), tasks.about(index).path) | needs
    return needs
