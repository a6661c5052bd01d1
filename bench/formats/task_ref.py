"""A reference to a task on disk, and the error for a task that Clawtree cannot run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError


class Unsupported(InputError):
    """The task is sound, but uses a feature that Clawtree lacks."""

    def __init__(self, where: object, feature: str, fix: str = "leave the task out with tasks.exclude=ID") -> None:
        super().__init__(where, feature, fix)

    def __str__(self) -> str:
        return "{}: {} is not supported; {}".format(*self.args)


@dataclass(frozen=True)
class TaskRef:
    """The location of one task, and the function that reads it."""

    path: Path
    format: str
    name: str
    """The id under which the task is reported if it cannot be read."""
    read: Callable[[bool], Task]
    """Reads the task. Given `False`, it checks the files and leaves out their contents. It must be picklable."""
    line: int | None = None
    number: int = 0
    """The line and the position of a task in a file that holds many."""

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)


def broken(path: Path, format: str, error: Exception) -> TaskRef:
    """Return a reference that raises `error` when read, for a file or folder whose tasks cannot even be listed."""

    def read(contents: bool) -> Task:
        raise error

    return TaskRef(path, format, path.name, read, number=-1)
