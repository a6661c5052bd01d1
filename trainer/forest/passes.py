"""Cutting a forest into passes, so that at most its longest path and one more pass are in memory at a time.

A *pass* is a micro-batch of at most `pass_tokens` rows. Passes form a tree. A pass runs forward, then its children run,
then it runs backward with the gradient that they left in its keys and values (executor.py).

A subtree that is too large for the memory has its *trunk*, the unbranched stretch at its top, taken off and kept open.
The subtrees that then fit are bin-packed into *packs* of at most `pack_tokens` rows. A pack is a few nested passes, and
has much the same shape and size on every rank.

Take a prompt of 6 tokens with three replies, of 3, 2 and 2 tokens, and `pass_tokens = pack_tokens = 4`:

    row    0 1 2 3 4 5 6 7 8 9 10 11 12
    token  p p p p p p a a a b b  c  c

The whole tree is too large, so the prompt is a trunk, which takes two passes. Reply a makes one pack, and b and c share
another:

    Pass(0 1 2)
      Pass(3 4 5)
        Pass(6 7 8)
        Pass(9 10 11 12)

At most 10 of the 13 rows are open at once, and more replies would not raise that.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

Span = tuple[int, int]


@dataclass(frozen=True)
class PassBudget:
    """How many rows a pass may have, and how many of the open passes' rows stay on the device."""

    pass_tokens: int
    resident_tokens: int | None = None
    """Beyond these, a pass waits for those below it in the host's memory (offload.py). `None` keeps all."""

    def offloads(self, rows: int, resident_rows: int) -> bool:
        """Tell whether a pass waits on the host. The shallowest stay on the device, as they are read most often."""
        return self.resident_tokens is not None and resident_rows + rows > self.resident_tokens


@dataclass(eq=False)
class Pass:
    """One micro-batch, with the passes that attend to it."""

    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The forest's rows that it computes, ascending. An empty pass only keeps its rank in step with the others."""
    children: list["Pass"] = field(default_factory=list)

    def rows_below(self) -> list[np.ndarray]:
        """Return the rows of each pass that runs while this one is open, leaving out the empty ones."""
        return [each.rows for each, forward in traverse(self.children) if forward and len(each.rows)]


def traverse(passes: Sequence[Pass]) -> Iterator[tuple[Pass, bool]]:
    """Yield each pass with True for its forward run, and later with False for its backward run."""
    stack = [(each, True) for each in reversed(passes)]
    while stack:
        current, forward = stack.pop()
        yield current, forward
        if forward:
            stack += [(current, False), *((child, True) for child in reversed(current.children))]


def scored_rows(plans: Sequence[Sequence[Pass]], rows: int) -> dict[Pass, np.ndarray]:
    """Return the rows whose targets each pass scores. A row that several passes compute goes to the first."""
    unscored = np.ones(rows, bool)
    scored = {}
    for current in (current for plan in plans for current, forward in traverse(plan) if forward):
        scored[current] = current.rows[unscored[current.rows]]
        unscored[current.rows] = False
    return scored


def child_roots(ends: np.ndarray, start: int, stop: int) -> list[int]:
    """Return the first rows of the subtrees that fill a range of rows."""
    roots = []
    while start < stop:
        roots.append(start)
        start = int(ends[start])
    return roots


def trunk_end(ends: np.ndarray, root: int) -> int:
    """Return the row behind a subtree's trunk."""
    return root + int(np.count_nonzero(np.minimum.accumulate(ends[root : ends[root]]) == ends[root]))


def align_plans(plans: Sequence[Sequence[Pass]]) -> list[list[Pass]]:
    """Pad each rank's plan with empty passes, so that all are trees of one shape.

    FSDP needs every rank to issue the same collectives. Equal numbers of passes would not do: the runs FFBFBB and
    FFFBBB issue different ones. Like is paired with like, since each pass takes as long as its slowest rank.
    """
    shapes, forking = _measure(plans)
    tops = [Pass() for _ in plans]
    work = [(tops, plans)]
    while work:
        parents, siblings = work.pop()  # Each has one entry per rank.
        trunks = [own[0] if len(own) == 1 and own[0] in forking else Pass(children=list(own)) for own in siblings]
        if not forking.isdisjoint(trunks):  # The other ranks wait here, so that their packs meet those below it.
            siblings = [[trunk] for trunk in trunks]
        largest_first = (sorted(own, key=lambda each: shapes.get(each, (0, 0)), reverse=True) for own in siblings)
        for together in zip_longest(*largest_first, fillvalue=Pass()):
            for parent, own in zip(parents, together, strict=True):
                parent.children.append(Pass(own.rows))
            work.append(([parent.children[-1] for parent in parents], [own.children for own in together]))
    return [top.children for top in tops]


def _measure(plans: Sequence[Sequence[Pass]]) -> tuple[dict[Pass, tuple[int, int]], set[Pass]]:
    """Return the height and the number of rows of the tree from each pass down, and the passes whose trees fork."""
    shapes: dict[Pass, tuple[int, int]] = {}
    forking: set[Pass] = set()
    children_first = (current for plan in plans for current, forward in traverse(plan) if not forward)
    for current in children_first:
        below = [shapes[child] for child in current.children]
        height = 1 + max((levels for levels, _ in below), default=0)
        shapes[current] = (height, len(current.rows) + sum(size for _, size in below))
        if len(below) > 1 or not forking.isdisjoint(current.children):
            forking.add(current)
    return shapes, forking


def plan_passes(
    rows: np.ndarray, depths: np.ndarray, ends: np.ndarray, pass_tokens: int, pack_tokens: int
) -> list[Pass]:
    """Put each of one rank's `rows`, which include all their ancestors, into one pass.

    `depths` and `ends` are the whole forest's.
    """
    tree = _Tree(depths[rows], np.searchsorted(rows, ends[rows]), pass_tokens, pack_tokens)

    def nest(parent: Pass, spans: list[Span]) -> Pass:
        """Hang the spans' rows below `parent` as a chain of passes, and return the last.

        In depth-first order, any cut leaves a row's ancestors in its own pass or an earlier one.
        """
        taken = np.concatenate([rows[start:stop] for start, stop in sorted(spans)])
        for piece in np.array_split(taken, math.ceil(len(taken) / pass_tokens)):
            parent.children.append(Pass(piece))
            parent = parent.children[-1]
        return parent

    top = Pass()
    work = [(top, tree.subtrees(0, len(rows)), int(depths.max()) + 1 + pass_tokens)]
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
    """One rank's part of the forest, with its rows numbered from 0.

    A subtree is named by its first row, its *root*. `room` is how many more rows may be open at once.
    """

    def __init__(self, depths: np.ndarray, ends: np.ndarray, pass_tokens: int, pack_tokens: int) -> None:
        self._depths = depths
        self._ends = ends
        self._pass_tokens = pass_tokens
        self._pack_tokens = pack_tokens
        self._forks = np.flatnonzero(np.diff(ends, append=-1)) + 1

    def subtrees(self, start: int, stop: int) -> list[int]:
        return child_roots(self._ends, start, stop)

    def size(self, root: int) -> int:
        return int(self._ends[root]) - root

    def fits(self, root: int, room: int) -> bool:
        return self.size(root) <= min(room, self._pack_tokens)

    def pack(self, roots: list[int], room: int) -> list[list[Span]]:
        """Divide subtrees into packs, by first-fit decreasing."""
        roots = sorted(roots, key=self.size, reverse=True)
        free = np.full(len(roots), min(room, self._pack_tokens))
        bins: list[list[Span]] = []
        for root in roots:
            index = int(np.argmax(free[: len(bins) + 1] >= self.size(root)))
            if index == len(bins):
                bins.append([])
            bins[index].append((root, root + self.size(root)))
            free[index] -= self.size(root)
        return bins

    def take_trunks(self, roots: list[int], room: int) -> tuple[list[Span], list[int]]:
        """Take trunks off large subtrees, to be open together. Return them, and the roots of what hangs below.

        The subtrees are popped from the end of `roots`. It stops before a hanging subtree would be left without the
        room that it needs.

        Take a prompt p with two branches: a, which forks into x and y, and z. Packs hold 4 rows, and the room is 13:

            row    0 1 2 3 4 5 6 7 8 9 10 11 12 13
            token  p p p p a a x x x y y  y  z  z

        Taking the trunk p leaves a room of 9. Below it z fits into a pack, while a's subtree is too large and forks
        again, so its trunk is taken too. The result is the trunks (0, 4) and (4, 6), and the roots 6, 9 and 12.
        """
        trunks: list[Span] = []
        settled: list[int] = []  # Hanging subtrees that fit, or have no fork.
        settled_needs = 0
        large: dict[int, int] = {}  # The other hanging subtrees, with the room that each needs.

        def can_take_another_root() -> bool:
            return bool(roots) and self._branches(roots[-1]) and self._needs(roots[-1]) <= room

        while large or not trunks or can_take_another_root():
            root = next(reversed(large)) if large else roots[-1]
            fork = self._fork(root)
            others_need = max([settled_needs, *(needs for other, needs in large.items() if other != root)])
            if room - (fork - root) < others_need:
                break
            if large:
                del large[root]
            else:
                roots.pop()
            trunks.append((root, fork))
            room -= fork - root
            for child in reversed(self.subtrees(fork, int(self._ends[root]))):
                if not self.fits(child, room) and self._branches(child):
                    large[child] = self._needs(child)
                else:
                    settled.append(child)
                    settled_needs = max(settled_needs, self._needs(child))
        return trunks, sorted([*settled, *large])

    def _fork(self, root: int) -> int:
        """Return the end of a subtree's trunk."""
        return int(self._forks[np.searchsorted(self._forks, root, "right")])

    def _branches(self, root: int) -> bool:
        return self._fork(root) < root + self.size(root)

    def _needs(self, root: int) -> int:
        """Return the room that a subtree needs: its longest path, and half a pass so that no pass is tiny."""
        return int(self._depths[root : self._ends[root]].max() - self._depths[root]) + 1 + self._pass_tokens // 2
