"""Which task each training group gets. Every task is used once before any is used again."""

import functools
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.core.seeds import derive_seed

_FEISTEL_ROUNDS = 6


@dataclass(frozen=True)
class GroupResult:
    """How a training group ended. One that was given up has no scores."""

    scores: Sequence[float] = ()
    has_gradient: bool = False


class Order(ABC):
    """The choice of each training group's task. Only one that adapts to the scores needs more than `index`."""

    @abstractmethod
    def index(self, group: int) -> int | None:
        """Return the index of the group's task among the present ones, unless it has been removed."""

    def peek(self, group: int) -> int | None:
        """Return the task that a group is likely to get, without drawing it."""
        return self.index(group)

    def observe(self, group: int, result: GroupResult) -> None:  # noqa: B027
        """Note that a group has ended."""

    def finish_step(self, step: int) -> dict[str, float]:
        """Note that a step's batch is taken, and return any counts for its line of metrics."""
        return {}


class RowOrder(Order):
    """The order of a table's rows: a new shuffle for each epoch, of which only the places in use are worked out."""

    def __init__(self, count: int, seed: int) -> None:
        self._count = count
        self._seed = seed

    def index(self, group: int) -> int:
        """Permute the numbers of enough bits with a Feistel network, and go on until one is a row's index."""
        epoch, index = divmod(group, self._count)
        half = (self._count.bit_length() + 1) // 2
        while True:
            left, right = divmod(index, 1 << half)
            for turn in range(_FEISTEL_ROUNDS):
                mixed = left ^ derive_seed(self._seed, epoch, turn, right) % (1 << half)
                left = right
                right = mixed
            index = left << half | right
            if index < self._count:
                return index


@dataclass(frozen=True)
class TaskList:
    """The training tasks from one group on."""

    ids: Sequence[str]
    first_group: int = 0
    rest_of_epoch: Sequence[str] = ()
    """The tasks that come first, to finish the epoch that an earlier list began."""


class TaskOrder(Order):
    """The order of a run's tasks: a new shuffle for each epoch, which survives a change of the task set.

    `lists` are the run's task lists, oldest first. Shipped tasks cannot change, and need none.
    """

    def __init__(self, count: int, seed: int, lists: Sequence[TaskList] = ()) -> None:
        self._count = count
        self._seed = seed
        self._lists = lists
        self._indices = {name: index for index, name in enumerate(lists[-1].ids)} if lists else {}

    def index(self, group: int) -> int | None:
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
