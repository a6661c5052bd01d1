"""Where a task lies, and how it is refused."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.tasks.task import Task
from clawtree.core.errors import InputError


class Unsupported(InputError):
    """The task is sound, but uses a feature that Clawtree lacks."""

    def __init__(self, where: object, feature: str, fix: str = "leave the task out") -> None:
        super().__init__(where, feature, fix)

    def __str__(self) -> str:
        return "{}: {} is not supported; {}".format(*self.args)


@dataclass(frozen=True)
class TaskRef:
    path: Path
    format: str
    name: str
    """Stands for the id of a task that cannot be read."""
    read: Callable[[bool], Task]
    """Can be pickled. Given `False`, it checks the task's files and leaves out their contents."""
    line: int | None = None
    number: int = 0
    """The line and the position of a task in a file that holds many."""

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)


def broken(path: Path, format: str, error: Exception) -> TaskRef:
    """For a file or folder whose tasks cannot even be told apart."""

    def read(contents: bool) -> Task:
        raise error

    return TaskRef(path, format, path.name, read, number=-1)
