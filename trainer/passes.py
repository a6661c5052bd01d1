"""Cutting a forest into passes, so that at most its longest path and one chunk are in memory at a time.

Passes form a tree. A pass runs forward, then its children run, then it runs backward with the gradient that they
left in its keys and values. A subtree that fits in a chunk is *small*, and is packed with others into a pass with
no children. The trunks of the large ones make the passes that stay open.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np


@dataclass(eq=False)
class Pass:
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Of the forest, ascending. An empty pass only keeps its rank in step with the others."""
    first_own: int = 0
    """Targets on earlier rows are scored elsewhere."""
    children: list["Pass"] = field(default_factory=list)


def traverse(passes: Sequence[Pass]) -> Iterator[tuple[Pass, bool]]:
    """Yield each pass with True for its forward run, and later with False for its backward run."""
    stack = [(each, True) for each in reversed(passes)]
    while stack:
        current, forward = stack.pop()
        yield current, forward
        if forward:
            stack += [(current, False), *((child, True) for child in reversed(current.children))]


def agree(plans: Sequence[Sequence[Pass]], rank: int) -> list[Pass]:
    """Pad one rank's plan with empty passes to a tree of the same shape as every other rank's.

    Equal counts would not do: FFBFBB and FFFBBB issue different collectives.
    """
    top = Pass()
    work = [(top, plans)]
    while work:
        parent, siblings = work.pop()
        ordered = (sorted(own, key=lambda each: (-len(each.children), -len(each.rows))) for own in siblings)
        for together in zip_longest(*ordered, fillvalue=Pass()):
            parent.children.append(Pass(together[rank].rows, together[rank].first_own))
            work.append((parent.children[-1], [each.children for each in together]))
    return top.children


def plan_passes(rows: np.ndarray, first_own: int, depths: np.ndarray, ends: np.ndarray, chunk: int) -> list[Pass]:
    """Each of `rows`, which hold all their ancestors, is in one pass. `depths` and `ends` are the whole forest's."""
    if not len(rows):
        return []
    tree = _Tree(depths[rows], np.searchsorted(rows, ends[rows]), chunk)

    def add(parent: Pass, spans: list[tuple[int, int]]) -> Pass:
        parent.children.append(Pass(np.concatenate([rows[start:stop] for start, stop in sorted(spans)]), first_own))
        return parent.children[-1]

    top = Pass()
    work = [(top, tree.subtrees(0, len(rows)), int(tree.depths.max()) + 1)]
    while work:
        parent, roots, room = work.pop()
        for spans in tree.pack([root for root in roots if not tree.is_large(root)]):
            add(parent, spans)
        large = [root for root in reversed(roots) if tree.is_large(root)]
        while large:
            spans, below = tree.take_trunks(large, room)
            trunk = add(parent, spans)
            work.append((trunk, below, room - len(trunk.rows)))
    return top.children


class _Tree:
    """A subtree goes by the index of its first row."""

    def __init__(self, depths: np.ndarray, ends: np.ndarray, chunk: int) -> None:
        self.depths, self._ends, self._chunk = depths, ends, chunk
        starts = np.flatnonzero(np.diff(ends, prepend=-1))
        lengths = np.diff(starts, append=len(ends))
        self._next_fork = np.repeat(starts + lengths, lengths)
        self._trunk_depths = np.where(np.repeat(ends[starts] - starts > chunk, lengths), depths + 1, 0)

    def subtrees(self, start: int, stop: int) -> list[int]:
        roots = []
        while start < stop:
            roots.append(start)
            start = int(self._ends[start])
        return roots

    def is_large(self, root: int) -> bool:
        return bool(self._ends[root] - root > self._chunk)

    def pack(self, roots: list[int]) -> list[list[tuple[int, int]]]:
        """First fit, largest first."""
        bins: list[list[tuple[int, int]]] = []
        free = np.full(len(roots), self._chunk)
        for root in sorted(roots, key=lambda root: root - self._ends[root]):
            size = int(self._ends[root]) - root
            index = int(np.argmax(free[: len(bins) + 1] >= size))
            if index == len(bins):
                bins.append([])
            bins[index].append((root, root + size))
            free[index] -= size
        return bins

    def take_trunks(self, roots: list[int], room: int) -> tuple[list[tuple[int, int]], list[int]]:
        """Fill one pass from the end of `roots`. Return its spans, and the subtrees that hang from it.

        Open passes may hold `room` more rows, so each large subtree left hanging must still fit its own trunks.
        """
        spans: list[tuple[int, int]] = []
        small: list[int] = []
        hanging: dict[int, int] = {}
        size = 0
        while hanging or (roots and size + self._needs(roots[-1]) <= room):
            root = next(reversed(hanging)) if hanging else roots[-1]
            others = max((needs for other, needs in hanging.items() if other != root), default=0)
            count = min(int(self._next_fork[root]) - root, self._chunk - size, room - size - others)
            if count <= 0:
                break
            if hanging.pop(root, None) is None:
                roots.pop()
            spans.append((root, root + count))
            size += count
            for child in reversed(self.subtrees(root + count, int(self._ends[root]))):
                if self.is_large(child):
                    hanging[child] = self._needs(child)
                else:
                    small.append(child)
        return spans, sorted([*small, *hanging])

    def _needs(self, root: int) -> int:
        """The most rows of a large subtree that must be open at once."""
        return int(self._trunk_depths[root : self._ends[root]].max() - self.depths[root])
