"""Cutting a forest into passes, so that at most its longest path and one chunk are in memory at a time.

Passes form a tree. A pass runs forward, then its children run, then it runs backward with the gradient that they
left in its keys and values. The trunks of subtrees that are too large for the memory stay open. The subtrees below
them are packed into *rounds* of a few nested passes, which have much the same shape and size on every rank.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

Span = tuple[int, int]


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


def agree(plans: Sequence[Sequence[Pass]]) -> list[list[Pass]]:
    """Pad each rank's plan with empty passes, so that all are trees of one shape.

    Equal counts would not do: FFBFBB and FFFBBB issue different collectives. Like is paired with like, since each
    pass takes as long as its slowest rank.
    """
    shapes: dict[Pass, tuple[int, int]] = {}
    forks: set[Pass] = set()
    for current in (current for plan in plans for current, forward in traverse(plan) if not forward):
        below = [shapes[child] for child in current.children]
        height = 1 + max((levels for levels, _ in below), default=0)
        shapes[current] = height, len(current.rows) + sum(size for _, size in below)
        if len(below) > 1 or not forks.isdisjoint(current.children):
            forks.add(current)
    tops = [Pass() for _ in plans]
    work = [(tops, plans)]
    while work:
        parents, siblings = work.pop()
        trunks = [own[0] if len(own) == 1 and own[0] in forks else Pass(children=list(own)) for own in siblings]
        if not forks.isdisjoint(trunks):  # The others wait here, so that their rounds meet those below this trunk.
            siblings = [[trunk] for trunk in trunks]
        ordered = (sorted(own, key=lambda each: shapes.get(each, (0, 0)), reverse=True) for own in siblings)
        for together in zip_longest(*ordered, fillvalue=Pass()):
            for parent, own in zip(parents, together, strict=True):
                parent.children.append(Pass(own.rows, own.first_own))
            work.append(([parent.children[-1] for parent in parents], [own.children for own in together]))
    return [top.children for top in tops]


def plan_passes(
    rows: np.ndarray, first_own: int, depths: np.ndarray, ends: np.ndarray, chunk: int, round_rows: int
) -> list[Pass]:
    """Each of `rows`, which hold all their ancestors, is in one pass. `depths` and `ends` are the whole forest's."""
    tree = _Tree(depths[rows], np.searchsorted(rows, ends[rows]), chunk, round_rows)

    def nest(parent: Pass, spans: list[Span]) -> Pass:
        """In depth-first order, any cut leaves a row's ancestors in its own pass or an earlier one."""
        taken = np.concatenate([rows[start:stop] for start, stop in sorted(spans)])
        for piece in np.array_split(taken, -(-len(taken) // chunk)):
            parent.children.append(Pass(piece, first_own))
            parent = parent.children[-1]
        return parent

    top = Pass()
    work = [(top, tree.subtrees(0, len(rows)), int(depths.max()) + 1 + chunk)]
    while work:
        parent, roots, room = work.pop()
        for spans in tree.pack([root for root in roots if tree.fits(root, room)], room):
            nest(parent, spans)
        large = [root for root in reversed(roots) if not tree.fits(root, room)]
        while large:
            spans, below = tree.take_trunks(large, room)
            work.append((nest(parent, spans), below, room - sum(stop - start for start, stop in spans)))
    return top.children


class _Tree:
    """A subtree goes by the index of its first row. `room` is how many more rows may be open at once."""

    def __init__(self, depths: np.ndarray, ends: np.ndarray, chunk: int, round_rows: int) -> None:
        self._depths, self._ends, self._chunk, self._round_rows = depths, ends, chunk, round_rows
        self._forks = np.flatnonzero(np.diff(ends, append=-1)) + 1

    def subtrees(self, start: int, stop: int) -> list[int]:
        roots = []
        while start < stop:
            roots.append(start)
            start += self.size(start)
        return roots

    def size(self, root: int) -> int:
        return int(self._ends[root]) - root

    def fits(self, root: int, room: int) -> bool:
        return self.size(root) <= min(room, self._round_rows)

    def pack(self, roots: list[int], room: int) -> list[list[Span]]:
        """Into rounds: first fit, largest first."""
        roots = sorted(roots, key=self.size, reverse=True)
        free = np.full(len(roots), min(room, self._round_rows))
        bins: list[list[Span]] = []
        for root in roots:
            index = int(np.argmax(free[: len(bins) + 1] >= self.size(root)))
            if index == len(bins):
                bins.append([])
            bins[index].append((root, root + self.size(root)))
            free[index] -= self.size(root)
        return bins

    def take_trunks(self, roots: list[int], room: int) -> tuple[list[Span], list[int]]:
        """Take unbranched stretches off large subtrees, the last of `roots` first. Return them, and what hangs below.

        It stops before a hanging subtree would be left without the room that it needs.
        """
        spans: list[Span] = []
        left: list[int] = []
        large: dict[int, int] = {}
        left_needs = 0
        while large or not spans or (roots and self._branches(roots[-1]) and self._needs(roots[-1]) <= room):
            root = next(reversed(large)) if large else roots[-1]
            fork = self._fork(root)
            if room - (fork - root) < max([left_needs, *(needs for other, needs in large.items() if other != root)]):
                break
            if large.pop(root, None) is None:
                roots.pop()
            spans.append((root, fork))
            room -= fork - root
            for child in reversed(self.subtrees(fork, int(self._ends[root]))):
                if not self.fits(child, room) and self._branches(child):
                    large[child] = self._needs(child)
                else:
                    left.append(child)
                    left_needs = max(left_needs, self._needs(child))
        return spans, sorted([*left, *large])

    def _fork(self, root: int) -> int:
        """The end of its first unbranched stretch."""
        return int(self._forks[np.searchsorted(self._forks, root, "right")])

    def _branches(self, root: int) -> bool:
        return self._fork(root) < root + self.size(root)

    def _needs(self, root: int) -> int:
        """Its longest path, and half a chunk so that its last passes are not tiny."""
        return int(self._depths[root : self._ends[root]].max() - self._depths[root]) + 1 + self._chunk // 2
