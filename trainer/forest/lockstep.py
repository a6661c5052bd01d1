"""Cutting one wave into passes that cost every rank the same (waves.py).

A *twig* is a small subtree at the forest's edge: a leaf such as a turn that the harness rewrote, or the end of a long
rollout. All other rows make the *core*. The cores go first, into nested passes that stay open. The twigs follow, in
passes that run one after the other, so they never add to the memory. With OpenClaw, where every turn is a leaf:

    rank 0   spine > spine > spine and leaves > [leaves] [leaves]
    rank 1   spine > spine > spine            > [leaves] [leaves]

A deep token costs more than a shallow one. So a pass is full on the rank whose next tokens are cheapest, and the other
ranks take as many tokens as cost the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clawtree.trainer.forest.passes import Pass

SLACK = 1.15
"""How much more a pass may cost one rank than a full pass costs another. Less would make passes emptier."""
COLLECTIVES = 0.5
"""What FSDP's collectives add to a pass, however few its rows, as a share of a full pass of the cheapest tokens."""
_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Step:
    """One pass on all ranks."""

    rows: list[np.ndarray]
    stays_open: bool
    """Whether the later passes of the wave run below it."""


def add_steps(parents: list[Pass], steps: Sequence[Step]) -> list[Pass]:
    """Hang passes below each rank's parent, and return the last ones that stay open."""
    for step in steps:
        passes = [Pass(rows) for rows in step.rows]
        for parent, own in zip(parents, passes, strict=True):
            parent.children.append(own)
        if step.stays_open:
            parents = passes
    return parents


class Lockstep:
    """The costs and the twigs of one forest. A twig has at most `twig_tokens` rows, which a pass must hold."""

    def __init__(
        self, depths: np.ndarray, ends: np.ndarray, pass_tokens: int, break_even: int, twig_tokens: int
    ) -> None:
        self.pass_tokens = pass_tokens
        self.in_twig = ends - np.arange(len(ends)) <= twig_tokens
        self._ends = ends
        self._costs = break_even + depths
        self._overhead = COLLECTIVES * pass_tokens * break_even

    def cost(self, rows: np.ndarray) -> int:
        return int(self._costs[rows].sum())

    def core_size(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(~self.in_twig[rows]))

    def duration(self, steps: Sequence[Step]) -> float:
        return sum(max(map(self.cost, step.rows)) + self._overhead for step in steps)

    def cut(self, shares: Sequence[Sequence[np.ndarray]], room: int) -> list[Step]:
        """Return the passes for each rank's units, of which at most `room` rows stay open."""
        queues = [self._queue(units) for units in shares]
        steps = []
        while any(queue.has_core for queue in queues):
            full = [queue.upcoming(self.pass_tokens) for queue in queues if queue.left > self.pass_tokens]
            cost = SLACK * min(map(self.cost, full), default=np.inf)
            steps.append(Step([self._take(queue, cost, room) for queue in queues], stays_open=True))
        twigs = [sorted(queue.twigs(), key=len, reverse=True) for queue in queues]
        count = math.ceil(max(queue.left for queue in queues) / self.pass_tokens)
        while None in (packed := [self._pack(own, count) for own in twigs]):
            count += 1
        return steps + [Step(list(rows), stays_open=False) for rows in zip(*filter(None, packed), strict=True)]

    def _queue(self, units: Sequence[np.ndarray]) -> "_Queue":
        """Put one rank's rows in order: the core unit by unit, and then the twigs, the largest first."""
        core = _NO_ROWS
        twigs = []
        for rows in units:
            own_core = rows[~self.in_twig[rows]]
            if len(own_core):
                core = np.append(core, own_core[~np.isin(own_core, core, kind="table")])  # Stems may be shared.
            rest = rows[self.in_twig[rows]]
            while len(rest):
                size = rest.searchsorted(self._ends[rest[0]])
                twigs.append(rest[:size])
                rest = rest[size:]
        return _Queue(core, sorted(twigs, key=len, reverse=True))

    def _take(self, queue: "_Queue", cost: float, room: int) -> np.ndarray:
        """Take the rows of a pass that stays open, up to a cost."""
        rows = queue.upcoming(min(self.pass_tokens, room - queue.taken))
        affordable = int(np.searchsorted(np.cumsum(self._costs[rows]), cost, "right"))
        rows = rows[: max(affordable, 1)]
        queue.taken += len(rows)
        return np.sort(rows)

    def _pack(self, twigs: Sequence[np.ndarray], count: int) -> list[np.ndarray] | None:
        """Spread twigs over `count` passes of about equal cost, the costliest first, unless they do not fit."""
        passes = [[_NO_ROWS] for _ in range(count)]
        sizes = [0] * count
        costs = [0] * count
        for twig in twigs:
            with_room = [index for index, size in enumerate(sizes) if size + len(twig) <= self.pass_tokens]
            if not with_room:
                return None
            cheapest = min(with_room, key=costs.__getitem__)
            passes[cheapest].append(twig)
            sizes[cheapest] += len(twig)
            costs[cheapest] += self.cost(twig)
        return [np.sort(np.concatenate(passes[index])) for index in np.argsort(np.negative(costs))]


class _Queue:
    """One rank's rows of a wave, in an order that has every row behind its ancestors."""

    def __init__(self, core: np.ndarray, twigs: Sequence[np.ndarray]) -> None:
        self._rows = np.concatenate([core, *twigs])
        self._core = len(core)
        self._twig_ends = self._core + np.cumsum([len(twig) for twig in twigs], dtype=np.int64)
        self.taken = 0

    @property
    def left(self) -> int:
        return len(self._rows) - self.taken

    @property
    def has_core(self) -> bool:
        return self.taken < self._core

    def upcoming(self, count: int) -> np.ndarray:
        return self._rows[self.taken : self.taken + count]

    def twigs(self) -> list[np.ndarray]:
        """Return what is left of each twig, once the core is taken."""
        return np.split(self._rows, [self.taken, *self._twig_ends[self._twig_ends > self.taken]])[1:-1]
