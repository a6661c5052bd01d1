"""Tasks that are recognised but cannot be loaded from a folder, so that they are reported and not skipped."""

from contextlib import suppress
from pathlib import Path

from clawtree.bench.formats.clawgym.jsonl import are_task_columns, holds_tasks
from clawtree.bench.formats.files import Folder
from clawtree.bench.formats.format import HEAD_BYTES
from clawtree.bench.formats.importable import import_first
from clawtree.bench.tables.recognition import JSON_SUFFIXES, is_table_file
from clawtree.core.errors import InputError
from clawtree.core.reading.json_records import peek_text

PHONE_FILES = ("phone_tasks.yaml", "phone_tasks.yml")


def folder_refusal(folder: Folder, named: bool) -> InputError | None:
    """Return the error for a folder that is a task in an unsupported format, or `None`. `named` is by `tasks=`."""
    if folder.path and "task.yaml" in folder and "run-tests.sh" in folder:
        return import_first(folder.path if named else folder.path.parent, "Terminal-Bench 1 tasks")
    return None


def table_refusal(path: Path) -> InputError | None:
    """Return the error for a table that was found among other tasks, or `None` for any other file."""
    if not (_has_task_columns(path) and is_table_file(path)):
        return None
    return InputError(
        f"{path} is a table, and lies among other files; give tasks={path} and verifier=exact, math or "
        "FILE.py:FUNCTION, list it as one of several sources, or move the file out if it holds no tasks"
    )


def file_refusal(path: Path) -> InputError | None:
    """Return the error for a file that was found in a folder and must be named itself, or `None`."""
    if path.name.lower() in PHONE_FILES:
        fix = "name that file in `tasks=`, or move it out of the folder"
        return InputError(f"{path} holds tasks on a phone, which are a set of their own; {fix}")
    return None


def _has_task_columns(path: Path) -> bool:
    if path.suffix.lower() in JSON_SUFFIXES:
        with suppress(InputError, OSError):  # The reader of task files reports these.
            return holds_tasks(path, peek_text(path, HEAD_BYTES))
    if path.suffix.lower() != ".parquet":
        return False
    from pyarrow import ArrowException, parquet

    with suppress(ArrowException, OSError):
        return are_task_columns(parquet.read_schema(path).names)
    return False
