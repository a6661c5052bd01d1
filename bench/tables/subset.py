"""Copying some of a table's rows."""

import json
from collections.abc import Collection
from pathlib import Path

from clawtree.bench.tables.columns import own_name
from clawtree.bench.tables.tasks import ID_COLUMN, TableTasks
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder


def copy_rows(tasks: TableTasks, ids: Collection[str], target: Path) -> None:
    """Write the rows with these ids as JSON Lines, each with its `task_id`, into a new folder."""
    missing = set(ids)
    lines = []
    for index in range(len(tasks)):
        task_id = tasks.id_of(index)
        if task_id in missing:
            missing.remove(task_id)
            row = tasks.rows[index]
            lines.append(json.dumps(row | {own_name(row, ID_COLUMN) or ID_COLUMN: task_id}, default=str) + "\n")
    for task_id in sorted(missing):
        raise InputError(f"{tasks.name} has no readable task {task_id}; `clawtree tasks list` shows its ids")
    try:
        is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
        require(is_free, f"{target} exists already; name a new folder")
        with atomic_folder(target.resolve(), durable=False) as folder:
            (folder / "rows.jsonl").write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise InputError(f"the tasks could not be copied to {target}: {error}") from None
