"""Several sources of tasks as one task set. A task's id begins with its source's name, as in `maths/task_00007`."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import About, Need, Task, TaskSet
from clawtree.core.seeds import derive_seed


@dataclass(frozen=True)
class Source:
    """The tasks of one source. A run's only source has no name."""

    name: str
    tasks: TaskSet
    weight: float = 1.0
    """The source's share of the training groups."""
    harnesses: Mapping[str, float] = field(default_factory=dict)
    """The harnesses that run its tasks, each with its share. If there are none, all of the run's do."""

    def seed(self, run_seed: int) -> int:
        """Return the seed of its tasks' order."""
        return derive_seed(run_seed, self.name) if self.name else run_seed

    def full_id(self, task_id: str) -> str:
        """Return the id that one of its tasks has in the run."""
        return f"{self.name}/{task_id}" if self.name else task_id


class Mixture:
    """The `TaskSet` of several sources, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.needs: dict[Need, str] = {}
        for source in sources:
            self.needs = {**source.tasks.needs, **self.needs}
        self._starts = [0, *accumulate(len(source.tasks) for source in sources)]

    def about(self, index: int) -> About:
        source, offset = self.locate(index)
        about = source.tasks.about(offset)
        return replace(about, id=source.full_id(about.id))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Task:
        source, offset = self.locate(index)
        task = source.tasks[offset]
        return replace(task, id=source.full_id(task.id))

    def locate(self, index: int) -> tuple[Source, int]:
        """Return a task's source, and its index there."""
        index = range(len(self))[index]
        number = bisect_right(self._starts, index) - 1
        return self.sources[number], index - self._starts[number]


def sources_of(tasks: TaskSet) -> Sequence[Source]:
    """Return the sources of any task set."""
    return tasks.sources if isinstance(tasks, Mixture) else [Source("", tasks)]


def locate(tasks: TaskSet, index: int) -> tuple[Source, int]:
    """Return the source of a task of any set, and the task's index there."""
    return tasks.locate(index) if isinstance(tasks, Mixture) else (Source("", tasks), index)


def source_name(task_id: str) -> str:
    """Return the source of a mixture's task."""
    return task_id.partition("/")[0]


def first_of_each_source(tasks: TaskSet) -> TaskSet:
    sources = [replace(source, tasks=Selection(source.tasks, [0])) for source in sources_of(tasks)]
    return Mixture(sources) if isinstance(tasks, Mixture) else sources[0].tasks
