"""Copying some of a set's tasks, each in its own format and at its own place."""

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
    wanted = set(ids)
    chosen = {tasks.about(i).id: place for i, place in enumerate(tasks.places) if tasks.about(i).id in wanted}
    for missing in sorted(wanted - chosen.keys()):
        raise InputError(f"{tasks.root} has no readable task {missing}; `clawtree tasks list` shows its ids")
    require(not target.resolve().is_relative_to(tasks.root.resolve()), f"{target} lies among the tasks; name another")
    numbers: dict[Path, set[int]] = defaultdict(set)
    for place in chosen.values():
        numbers[place.path].add(place.number)
    try:
        is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
        require(is_free, f"{target} exists already; name a new folder")
        with atomic_folder(target.resolve(), durable=False) as folder:
            for path, own in numbers.items():
                inside = path.is_relative_to(tasks.root) and path != tasks.root
                _copy(path, own, folder / (path.relative_to(tasks.root) if inside else path.name.lstrip("._")))
            if chosen:
                _keep_ids(StoredTasks(folder), list(chosen))
    except OSError as error:
        raise InputError(f"the tasks could not be copied to {target}: {error}") from None


def _copy(path: Path, numbers: set[int], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file() and (kind := file_format(path)):
        kind.copy(path, numbers, target)
    else:
        shutil.copytree(path, target, ignore_dangling_symlinks=True)


def _keep_ids(copies: StoredTasks, ids: list[str]) -> None:
    cause = copies.unreadable[0].detail if copies.unreadable else f"{len(ids)} tasks became {len(copies)}"
    require(len(copies) == len(ids) and not copies.unreadable, f"the copy would not load as the tasks do: {cause}")
    changed = {copies.key(copies.places[i]): own for i, own in enumerate(ids) if copies.about(i).id != own}
    if changed:
        (copies.root / IDS_FILE).write_text(json.dumps(changed, indent=1) + "\n")
