"""What a task format provides. Each reader describes itself with one of these, and `detection.py` lists them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.formats.task_ref import TaskRef
from clawtree.bench.tasks.task import Task

HEAD_BYTES = 1 << 20
"""How much of a file is read to recognise its format."""


@dataclass(frozen=True, kw_only=True)
class FolderFormat:
    """A format in which each task is a folder. All file names here are in lower case."""

    name: str
    marker: str
    """The file that makes a folder a task."""
    parts: Collection[str]
    """The names that together show a task which has lost its marker, so that it is reported and not skipped."""
    read: Callable[[Path, bool], Task]
    """Reads a task. Given `False`, it checks the task's files and leaves out their contents."""
    common_marker: bool = False
    """Whether other folders have a file of the marker's name too, so that the marker counts only beside a part."""
    flat: bool = False
    """Whether a set keeps its tasks at one depth. Deeper ones, as in `disabled/`, are then reported and not used."""


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """A format in which a file holds one task or many. `head` is the start of the file, as text."""

    name: str
    suffixes: Collection[str]
    holds_tasks: Callable[[Path, str], bool]
    """Tells from its path and head whether a file that was only found in a folder is in this format."""
    find: Callable[[Path], Iterator[TaskRef]]
    """Yields a reference to each task of a file."""
    copy: Callable[[Path, Collection[int], Path], None]
    """Writes the tasks at these positions to a new file, and what they need beside it."""
    stands_for_folder: Callable[[Path, str], bool] | None = None
    """Tells from its path and head whether a folder's only file is read as if it had been named."""
