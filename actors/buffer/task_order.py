"""Which task each training group gets. Every task is used once before any is used again."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.core.seeds import derive_seed


@dataclass(frozen=True)
class TaskList:
    """The training tasks from one group on."""

    ids: Sequence[str]
    first_group: int = 0
    rest_of_epoch: Sequence[str] = ()
    """The tasks that come first, to finish the epoch that an earlier list began."""


class TaskOrder:
    """The order of a run's tasks: a new shuffle for each epoch, which survives a change of the task set.

    `lists` are the run's task lists, oldest first. Shipped tasks cannot change, and need none.
    """

    def __init__(self, count: int, seed: int, lists: Sequence[TaskList] = ()) -> None:
        self._count = count
        self._seed = seed
        self._lists = lists
        self._indices = {name: index for index, name in enumerate(lists[-1].ids)} if lists else {}

    def index(self, group: int) -> int | None:
        """Return the index of the group's task among the present ones, unless it has been removed."""
        if not self._lists:
            return task_index(group, self._count, self._seed)
        return self._indices.get(self._task(group))

    def revised(self, ids: Sequence[str], first_group: int) -> TaskList:
        """Return a list of other tasks, under which earlier groups keep theirs and this epoch keeps its order.

        Removed tasks leave the epoch, and new ones join it at random places.
        """
        last = self._lists[-1]
        first_group = max(first_group, last.first_group)
        past_rest = first_group - last.first_group - len(last.rest_of_epoch)
        left = -past_rest if past_rest < 0 else len(last.ids) - past_rest % len(last.ids)
        present = set(ids)
        kept = [name for name in map(self._task, range(first_group, first_group + left)) if name in present]
        added = [name for name in ids if name not in self._indices]
        draws = random.Random(derive_seed(self._seed, "added", first_group))
        draws.shuffle(added)
        sources = [iter(kept)] * len(kept) + [iter(added)] * len(added)
        draws.shuffle(sources)
        return TaskList(list(ids), first_group, [next(source) for source in sources])

    def _task(self, group: int) -> str:
        own = next(each for each in reversed(self._lists) if each.first_group <= group)
        place = group - own.first_group
        if place < len(own.rest_of_epoch):
            return own.rest_of_epoch[place]
        place += own.first_group // len(own.ids) * len(own.ids) - len(own.rest_of_epoch)
        return own.ids[task_index(place, len(own.ids), self._seed)]


def task_index(group: int, count: int, seed: int) -> int:
    """Return which of `count` unchanging tasks a training group gets."""
    epoch, offset = divmod(group, count)
    return _shuffled(count, derive_seed(seed, epoch))[offset]


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
