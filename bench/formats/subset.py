"""Copying some of a set's tasks, each in its own format and at the same relative path."""

import json
import shutil
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from clawtree.bench.formats.detection import IDS_FILE, file_format
from clawtree.bench.formats.stored import StoredTasks
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder


def copy_subset(tasks: StoredTasks, ids: Collection[str], target: Path) -> None:
    """Copy the tasks with these ids to a new folder, which appears whole or not at all."""
    wanted = set(ids)
    chosen = {tasks.about(i).id: ref for i, ref in enumerate(tasks.refs) if tasks.about(i).id in wanted}
    for missing in sorted(wanted - chosen.keys()):
        raise InputError(f"{tasks.root} has no readable task {missing}; `clawtree tasks list` shows its ids")
    require(not target.resolve().is_relative_to(tasks.root.resolve()), f"{target} lies among the tasks; name another")
    numbers: dict[Path, set[int]] = defaultdict(set)
    for ref in chosen.values():
        numbers[ref.path].add(ref.number)
    try:
        is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
        require(is_free, f"{target} exists already; name a new folder")
        with atomic_folder(target.resolve(), durable=False) as folder:
            for path, positions in numbers.items():
                inside = path.is_relative_to(tasks.root) and path != tasks.root
                name = path.relative_to(tasks.root) if inside else path.name.lstrip("._")
                _copy(path, positions, folder / name)
            if chosen:
                _keep_ids(StoredTasks(folder), list(chosen))
    except OSError as error:
        raise InputError(f"the tasks could not be copied to {target}: {error}") from None


def _copy(path: Path, numbers: set[int], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    format = file_format(path)
    if format and path.is_file():
        format.copy(path, numbers, target)
    else:
        shutil.copytree(path, target, ignore_dangling_symlinks=True)


def _keep_ids(copies: StoredTasks, ids: list[str]) -> None:
    """Check that the copies load, and write down the original id of each that would now get another."""
    cause = copies.unreadable[0].detail if copies.unreadable else f"{len(ids)} tasks became {len(copies)}"
    require(len(copies) == len(ids) and not copies.unreadable, f"the copy would not load as the tasks do: {cause}")
    changed = {copies.key(copies.refs[i]): task_id for i, task_id in enumerate(ids) if copies.about(i).id != task_id}
    if changed:
        (copies.root / IDS_FILE).write_text(json.dumps(changed, indent=1) + "\n")
