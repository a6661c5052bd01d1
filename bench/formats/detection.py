"""Finding the tasks under a path, in whichever formats they are."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from clawtree.bench.formats.benchmarks import jobbench, officeqa, pinchbench
from clawtree.bench.formats.clawgym import folder as clawgym
from clawtree.bench.formats.clawgym import jsonl as clawgym_jsonl
from clawtree.bench.formats.files import Folder
from clawtree.bench.formats.harbor import task as harbor
from clawtree.bench.formats.task_ref import TaskRef, Unsupported, broken
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.json_records import encoding_of

HEAD_BYTES = 1 << 20
IDS_FILE = "clawtree-ids.json"
"""In a subset's folder: the ids that its tasks had in the whole set, where they would now get others."""
PHONE_FILES = ("phone_tasks.yaml", "phone_tasks.yml")


class FolderFormat(Protocol):
    NAME: str
    MARKER: str
    """The file, in lower case, that makes a folder a task."""
    REMAINS: set[str]
    """What shows that a task has lost its marker, so that it is reported and not skipped."""

    def read(self, path: Path, contents: bool) -> Task: ...


class FileFormat(Protocol):
    NAME: str
    SUFFIXES: set[str]

    def holds_tasks(self, path: Path, head: str) -> bool:
        """Asked of a file that was found in a folder, and not named."""

    def places(self, path: Path) -> Iterator[TaskRef]: ...

    def copy(self, path: Path, numbers: Collection[int], target: Path) -> None:
        """Write these tasks to the file `target`, and what they need beside it."""


FOLDER_FORMATS: list[FolderFormat] = [clawgym, harbor, jobbench]
FILE_FORMATS: list[FileFormat] = [clawgym_jsonl, pinchbench, officeqa]


def find_places(path: Path) -> Iterator[TaskRef]:
    """In the order of their names."""
    if file := _only_file_of_prompts(path):
        return _in_file(file, clawgym_jsonl, named=True)
    if path.is_dir():
        return _in_folder(path, set(), named=True)
    if any(path.name.lower() == kind.MARKER for kind in FOLDER_FORMATS):
        return find_places(path.parent)
    if path.suffix.lower() == ".parquet":
        raise _parquet_refusal(path)
    if kind := file_format(path):
        return _in_file(path, kind, named=True)
    suffixes = ", ".join(sorted(suffix for kind in FILE_FORMATS for suffix in kind.SUFFIXES))
    raise InputError(f"{path} is in no known task format; give a folder of tasks, or a file that ends in {suffixes}")


def file_format(path: Path) -> FileFormat | None:
    return next((kind for kind in FILE_FORMATS if path.suffix.lower() in kind.SUFFIXES), None)


def _only_file_of_prompts(folder: Path) -> Path | None:
    """Return the file that a folder stands for, since it holds nothing else. A subset of a file is such a folder."""
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name != IDS_FILE and not name.startswith(".")]
        if len(names) == 1 and all(names[0].lower() != kind.MARKER for kind in FOLDER_FORMATS):
            file = folder / names[0]
            if file.is_file() and clawgym_jsonl.has_prompts(file, _head(file)):
                return file
    return None


def _in_folder(path: Path, seen: set[str], named: bool = False) -> Iterator[TaskRef]:
    try:
        folder = Folder(path)
    except OSError as error:
        yield broken(path, "", error)
        return
    kind = next((kind for kind in FOLDER_FORMATS if kind.MARKER in folder), None)
    if kind is jobbench and not any(name in folder for name in jobbench.REMAINS) and (named or len(folder.names) > 1):
        kind = None  # Other folders have a rubrics.json too.
    if kind is None and not named:
        kind = next((kind for kind in FOLDER_FORMATS if all(name in folder for name in kind.REMAINS)), None)
    if kind:
        yield TaskRef(path, kind.NAME, path.name, partial(kind.read, path))
    elif "task.yaml" in folder and "run-tests.sh" in folder:
        yield broken(path, "", Unsupported(path, "Terminal-Bench 1's format", "convert it with `harbor task migrate`"))
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        children = [path / name for name in folder.names if not name.startswith((".", "__")) and name != "node_modules"]
        flat = named and any(map(_is_clawgym, children))
        for child in children:
            deeper = 0
            for place in _in_child(child, seen):
                if flat and place.format == clawgym.NAME and place.path != child:  # Such as those in `disabled/`.
                    deeper += 1
                else:
                    yield place
            if deeper:
                fix = "move them up to use them, or begin the folder's name with __ to leave them out"
                yield broken(child, "", InputError(f"{child} lies beside task folders, and holds {deeper} more; {fix}"))


def _is_clawgym(path: Path) -> bool:
    with suppress(OSError):
        return clawgym.MARKER in Folder(path)
    return False


def _in_child(path: Path, seen: set[str]) -> Iterator[TaskRef]:
    if os.path.isdir(path):
        yield from _in_folder(path, seen)
    elif (kind := file_format(path)) and os.path.isfile(path):
        yield from _in_file(path, kind)
    elif path.suffix.lower() == ".parquet" and _is_task_table(path):
        yield broken(path, "", _parquet_refusal(path))
    elif path.name.lower() in PHONE_FILES:
        fix = "name that file in `tasks=`, or move it out of the folder"
        yield broken(path, "", InputError(f"{path} holds tasks on a phone, which are a set of their own; {fix}"))


def _is_task_table(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    with suppress(ArrowException, OSError):
        return clawgym_jsonl.are_task_columns(parquet.read_schema(path).names)
    return False


def _parquet_refusal(path: Path) -> Unsupported:
    return Unsupported(path, "Parquet", "save the table as JSON Lines")


def _in_file(path: Path, kind: FileFormat, named: bool = False) -> Iterator[TaskRef]:
    try:
        if named:
            yield from kind.places(path)
        elif kind.holds_tasks(path, _head(path)):
            for place in kind.places(path):
                yield replace(place, read=partial(_read_scored, place))
    except (InputError, OSError) as error:
        yield broken(path, kind.NAME, error)


def _read_scored(place: TaskRef, contents: bool) -> Task:
    """Read a task of a file that was only found in a folder. One that nothing scores may be an answer key or a log."""
    task = place.read(contents)
    require(
        task.checker or task.rubric,
        f"{place.where} has no `hook_code` and no `rules`, and lies among other files; add one of them, "
        f"or give tasks={place.path} and verifier=FILE.py:FUNCTION, or move the file out if it holds no tasks",
    )
    return task


def _head(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(HEAD_BYTES)
    return data.decode(encoding_of(data), "replace").lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
