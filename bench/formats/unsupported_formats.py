"""Tasks that are recognised but cannot be loaded from a folder, so that they are reported and not skipped."""

from contextlib import suppress
from pathlib import Path

from clawtree.bench.formats.clawgym.jsonl import are_task_columns
from clawtree.bench.formats.files import Folder
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.core.errors import InputError

PHONE_FILES = ("phone_tasks.yaml", "phone_tasks.yml")


def folder_refusal(folder: Folder) -> InputError | None:
    """Return the error for a folder that is a task in an unsupported format, or `None`."""
    if "task.yaml" in folder and "run-tests.sh" in folder:
        return Unsupported(folder.path, "Terminal-Bench 1's format", "convert it with `harbor task migrate`")
    return None


def file_refusal(path: Path, *, named: bool) -> InputError | None:
    """Return the error for a file of unsupported tasks, or `None`. A `named` file is the one that `tasks=` gave."""
    if path.suffix.lower() == ".parquet" and (named or _has_task_columns(path)):
        return Unsupported(path, "Parquet", "save the table as JSON Lines")
    if path.name.lower() in PHONE_FILES and not named:
        fix = "name that file in `tasks=`, or move it out of the folder"
        return InputError(f"{path} holds tasks on a phone, which are a set of their own; {fix}")
    return None


def _has_task_columns(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    with suppress(ArrowException, OSError):
        return are_task_columns(parquet.read_schema(path).names)
    return False
