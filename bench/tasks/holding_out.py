"""Splitting a task set into training and held-out tasks, without reading any.

The set is cut into blocks of 1/fraction tasks, and one task of each block is held out, at a random place. So the
held-out tasks spread over a sorted set, and stay the same when tasks are appended, under any limit and any seed.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from clawtree.bench.tasks.selection import Selection
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require
from clawtree.core.seeds import derive_seed


def hold_out(name: str, tasks: TaskSet, fraction: float) -> tuple[Selection, Selection]:
    """Return the training tasks and the held-out tasks of the source `name`."""
    heldout = _HeldOutIndices(len(tasks), Fraction(str(fraction)))
    require(
        0 < len(heldout) < len(tasks),
        f"tasks.heldout_fraction={fraction} holds out {len(heldout)} of the {len(tasks)} tasks of {name}; "
        "give another share, or more tasks",
    )
    return Selection(tasks, _OtherIndices(len(tasks), heldout)), Selection(tasks, heldout)


class _HeldOutIndices(Sequence[int]):
    """The index of each block's held-out task, in rising order."""

    def __init__(self, count: int, fraction: Fraction) -> None:
        self._fraction = fraction
        blocks = math.floor((count - 1) * fraction) + 1
        self._length = blocks if self._in_block(blocks - 1) < count else blocks - 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, block: Any) -> Any:
        return self._in_block(range(self._length)[block])

    def _in_block(self, block: int) -> int:
        start = math.ceil(block / self._fraction)
        end = math.ceil((block + 1) / self._fraction)
        return start + derive_seed("heldout", block) % (end - start)


class _OtherIndices(Sequence[int]):
    """The indices below `count` that are not `taken`, which are in rising order."""

    def __init__(self, count: int, taken: Sequence[int]) -> None:
        self._length = count - len(taken)
        self._taken = taken

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        index = range(self._length)[index]
        taken_before = bisect_right(range(len(self._taken)), index, key=lambda rank: self._taken[rank] - rank)
        return index + taken_before
