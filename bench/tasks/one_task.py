"""One task out of a set, as a set of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from clawtree.bench.tables.recognition import FORMAT as TABLE
from clawtree.bench.tasks.task import About, Need, Task, TaskSet, needs_of
from clawtree.core.errors import InputError
from clawtree.core.strings import closest_match


@dataclass(frozen=True)
class OneTask:
    """A `TaskSet` that holds a single task."""

    task: Task
    description: About

    @classmethod
    def named(cls, tasks: TaskSet, name: str) -> Self:
        """Pick the task with this id. An unknown id is refused with the nearest one."""
        ids = []
        for index in range(len(tasks)):
            about = tasks.about(index)
            if about.id == name:
                return cls(tasks[index], about)
            ids.append(about.id)
        raise InputError(f"there is no task `{name}`; did you mean `{closest_match(name, ids)}`?")

    @property
    def needs(self) -> Mapping[Need, str]:
        needs = needs_of(self.task, self.description.path)
        if self.description.format == TABLE:
            needs["chat"] = self.description.path
        return needs

    def about(self, index: int) -> About:
        return [self.description][index]

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Task:
        return [self.task][index]
