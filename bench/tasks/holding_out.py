"""Splitting a task set into training and held-out tasks, without reading any.

The set is cut into blocks of 1/fraction tasks, and one task of each block is held out, at a random place. So the
held-out tasks spread over a sorted set, and stay the same when tasks are appended, under any limit and any seed.
The blocks are those of the whole source, so no pattern moves a task to the other side.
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
    share = Fraction(str(fraction))
    heldout: Sequence[int]
    if isinstance(tasks, Selection) and tasks.indices != range(len(tasks)):
        heldout = [rank for rank, index in enumerate(tasks.indices) if _is_held_out(index, share)]
    else:
        heldout = _HeldOutIndices(len(tasks), share)
    require(
        0 < len(heldout) < len(tasks),
        f"tasks.heldout_fraction={fraction} holds out {len(heldout)} of the {len(tasks)} tasks of {name}; "
        "give another share, or more tasks",
    )
    return Selection(tasks, _OtherIndices(len(tasks), heldout)), Selection(tasks, heldout)


def _is_held_out(index: int, fraction: Fraction) -> bool:
    return index == _held_out_of(math.floor(index * fraction), fraction)


def _held_out_of(block: int, fraction: Fraction) -> int:
    """Return the index of a block's held-out task."""
    start = math.ceil(block / fraction)
    end = math.ceil((block + 1) / fraction)
    return start + derive_seed("heldout", block) % (end - start)


class _HeldOutIndices(Sequence[int]):
    """The index of each block's held-out task, in rising order."""

    def __init__(self, count: int, fraction: Fraction) -> None:
        self._fraction = fraction
        blocks = math.floor((count - 1) * fraction) + 1
        self._length = blocks if _held_out_of(blocks - 1, fraction) < count else blocks - 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, block: Any) -> Any:
        return _held_out_of(range(self._length)[block], self._fraction)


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
