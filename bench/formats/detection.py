"""Finding the tasks under a path, in whichever formats they are.

A path that `tasks=` gives is *named*, and must hold tasks. What lies below it is only *found*, and is skipped unless
a format recognises it:

    my-tasks/
      sums/data_entry.json    a task: the folder has a format's marker
      half-done/reward/       reported: the folder has a format's parts, and no marker
      more/rows.jsonl         a task for each line, if the first looks like one
      sums.parquet            reported: a table is a source of its own
      README.md               skipped

To add a format, describe it as a `FolderFormat` or a `FileFormat`, and list it here.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from clawtree.bench.formats.benchmarks.jobbench import JOBBENCH
from clawtree.bench.formats.benchmarks.officeqa import OFFICEQA
from clawtree.bench.formats.benchmarks.pinchbench import PINCHBENCH
from clawtree.bench.formats.clawgym.folder import CLAWGYM_FOLDER
from clawtree.bench.formats.clawgym.jsonl import CLAWGYM_JSONL
from clawtree.bench.formats.files import Folder
from clawtree.bench.formats.format import HEAD_BYTES, FileFormat, FolderFormat
from clawtree.bench.formats.harbor.task import HARBOR
from clawtree.bench.formats.task_ref import TaskRef, broken
from clawtree.bench.formats.unsupported_formats import file_refusal, folder_refusal, table_refusal
from clawtree.bench.tables.reader import has_data_set_card
from clawtree.bench.tables.recognition import FORMAT as TABLE
from clawtree.bench.tables.recognition import TABLE_SUFFIXES, is_table_file
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.json_records import peek_text

FOLDER_FORMATS = [CLAWGYM_FOLDER, HARBOR, JOBBENCH]
FILE_FORMATS = [CLAWGYM_JSONL, PINCHBENCH, OFFICEQA]
IDS_FILE = "clawtree-ids.json"
"""A file in a subset's folder, with the ids that its tasks had in the whole set where they would now get others."""

log = logging.getLogger(__name__)


def find_tasks(path: Path) -> Iterator[TaskRef]:
    """Return a reference to each task at or below `path`, in the order of their names."""
    path = _only_file(path) or path
    if path.is_dir():
        return _in_folder(path, seen=set(), named=True)
    if _is_marker(path.name):
        return find_tasks(path.parent)
    if format := file_format(path):
        return _in_file(path, format, named=True)
    suffixes = ", ".join(sorted({*TABLE_SUFFIXES, *(suffix for format in FILE_FORMATS for suffix in format.suffixes)}))
    raise InputError(f"{path} is in no known task format; give a folder of tasks, or a file that ends in {suffixes}")


def holds_only_tables(folder: Path) -> bool:
    """Return whether a folder is a data set: it has files of rows, and no task in any other format."""
    if any(ref.format != TABLE for ref in _in_folder(folder, seen=set(), named=True)):
        return False
    files = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in TABLE_SUFFIXES)
    return has_data_set_card(folder) or any(is_table_file(path) for path in files if path.name != IDS_FILE)


def file_format(path: Path) -> FileFormat | None:
    """Return the format that a file's suffix stands for."""
    return next((format for format in FILE_FORMATS if path.suffix.lower() in format.suffixes), None)


def _is_marker(name: str) -> bool:
    return any(name.lower() == format.marker for format in FOLDER_FORMATS)


def _only_file(folder: Path) -> Path | None:
    """Return the file that a folder stands for, since it holds nothing else. A subset of a file is such a folder."""
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name != IDS_FILE and not name.startswith(".")]
        if len(names) != 1 or _is_marker(names[0]):
            return None
        file = folder / names[0]
        format = file_format(file)
        stands_for_folder = format.stands_for_folder if format else None
        if stands_for_folder and file.is_file() and stands_for_folder(file, peek_text(file, HEAD_BYTES)):
            return file
    return None


def _folder_format(folder: Folder, named: bool) -> FolderFormat | None:
    """Return the format of a folder that is one task, or that was one before it lost its marker."""
    for format in FOLDER_FORMATS:
        if format.marker in folder:
            has_part = any(name in folder for name in format.parts)
            has_only_marker = not named and len(folder.names) == 1
            if not format.common_marker or has_part or has_only_marker:
                return format
    if named:
        return None
    return next((format for format in FOLDER_FORMATS if all(name in folder for name in format.parts)), None)


def _in_folder(path: Path, seen: set[str], named: bool = False) -> Iterator[TaskRef]:
    """Yield a folder's tasks. `seen` holds the real paths that were searched, since links can form a loop."""
    try:
        folder = Folder(path)
    except OSError as error:
        yield broken(path, "", error)
        return
    if format := _folder_format(folder, named):
        yield TaskRef(path, format.name, path.name, partial(format.read, path))
        return
    if refusal := folder_refusal(folder, named):
        yield broken(path, "", refusal)
        return
    real_path = os.path.realpath(path)
    if real_path in seen:
        return
    seen.add(real_path)
    children = [path / name for name in folder.names if not name.startswith((".", "__")) and name != "node_modules"]
    flat_formats = _flat_formats(children) if named else set()
    for child in children:
        too_deep = 0
        for ref in _in_child(child, seen):
            if ref.format in flat_formats and ref.path != child:
                too_deep += 1
            else:
                yield ref
        if too_deep:
            fix = "move them up to use them, or begin the folder's name with __ to leave them out"
            yield broken(child, "", InputError(f"{child} lies beside task folders, and holds {too_deep} more; {fix}"))


def _flat_formats(children: list[Path]) -> set[str]:
    """Return the names of the flat formats that have a task directly among `children`."""
    return {
        format.name
        for format in FOLDER_FORMATS
        if format.flat and any(_has_marker(child, format) for child in children)
    }


def _has_marker(path: Path, format: FolderFormat) -> bool:
    with suppress(OSError):
        return format.marker in Folder(path)
    return False


def _in_child(path: Path, seen: set[str]) -> Iterator[TaskRef]:
    if os.path.isdir(path):
        yield from _in_folder(path, seen)
        return
    format = file_format(path)
    if os.path.isfile(path) and (refusal := table_refusal(path)):
        yield broken(path, TABLE, refusal)
    elif format and os.path.isfile(path):
        yield from _in_file(path, format)
    elif refusal := file_refusal(path):
        yield broken(path, "", refusal)


def _in_file(path: Path, format: FileFormat, named: bool = False) -> Iterator[TaskRef]:
    try:
        if named:
            yield from format.find(path)
        elif format.holds_tasks(path, peek_text(path, HEAD_BYTES)):
            for ref in format.find(path):
                yield replace(ref, read=partial(_read_scored, ref))
        else:
            log.debug("Skipping %s, which holds no %s tasks", path, format.name)
    except (InputError, OSError) as error:
        yield broken(path, format.name, error)


def _read_scored(ref: TaskRef, contents: bool) -> Task:
    """Read a task of a file that was only found in a folder. One that nothing scores may be an answer key or a log."""
    task = ref.read(contents)
    require(
        task.checker or task.rubric,
        f"{ref.where} has no `hook_code` and no `rules`, and lies among other files; add one of them, "
        f"or give tasks={ref.path} and verifier=FILE.py:FUNCTION, or move the file out if it holds no tasks",
    )
    return task
