"""Some of a set's tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clawtree.bench.tasks.task import About, Need, Task, TaskSet


@dataclass(frozen=True)
class Selection:
    """A `TaskSet` that holds the tasks of `whole` at `indices`, in that order."""

    whole: TaskSet
    indices: Sequence[int]
    own_needs: Mapping[Need, str] | None = None
    """What these tasks need, where that is known to be less than the whole set does."""

    @property
    def needs(self) -> Mapping[Need, str]:
        return self.whole.needs if self.own_needs is None else self.own_needs

    def about(self, index: int) -> About:
        return self.whole.about(self.indices[index])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Task:
        return self.whole[self.indices[index]]
