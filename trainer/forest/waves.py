"""A plan for several ranks in which all have passes of the same shape and cost at the same time.

Under FSDP every pass waits for its slowest rank. Long rollouts of unequal lengths make that costly if each rank plans
for itself. So here the ranks work in *waves*, and whole subtrees, called *units*, are dealt to them:

1. A trunk that every rank needs, such as a harness's preamble, is opened on all of them.
2. The costliest units that are left go into a wave, one to a rank, and smaller ones fill each rank up to the same cost.
3. The wave is cut into passes, each of which costs all ranks the same (lockstep.py).

A unit's *stem* is those of its ancestors that no trunk holds, such as its task's prompt. It is computed again in each
wave that needs it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clawtree.trainer.forest.lockstep import Lockstep, Step, add_steps
from clawtree.trainer.forest.passes import Pass, Span, child_roots, trunk_end

SHORTEST_TRUNK = 1 / 8
"""A trunk that is shorter than this share of a pass is not worth one, and joins its units' stems."""
UNITS_PER_RANK = 5
"""A subtree with more than this part of a rank's rows is divided, if that costs only a short stem."""
WAVE_SIZES = (1.0, 1.2, 1.45, 1.75, 2.2, 3.0)
"""The costs that are tried for a wave, as multiples of its costliest unit or of a full pass."""
LATER_EFFICIENCY = 0.78
"""How much of their time the waves that are not yet planned are taken to use."""
BUNDLE = 1 / 16
"""Neighbouring twigs are dealt together, up to this share of a pass, so that thousands of them are quick to plan."""
MAX_UNITS = 800
"""Dealing takes time quadratic in the units. So many are also fine enough to be divided in stretches."""
MAX_PAIRED = 300
"""The most units among which pairs are tried to fill a rank."""


@dataclass(frozen=True, eq=False)
class _Unit:
    """Rows that go to one rank in one wave: a subtree or a bundle of twigs, with its stem."""

    rows: np.ndarray
    cost: int
    held: int
    """How many of them must be open at once, which leaves out the twigs."""


Shares = list[list[_Unit]]
"""The units of each rank in one wave."""


class WavePlanner:
    """The waves of one forest."""

    def __init__(self, depths: np.ndarray, ends: np.ndarray, ranks: int, lockstep: Lockstep) -> None:
        self._ends = ends
        self._ranks = ranks
        self._lockstep = lockstep
        self._pass_tokens = lockstep.pass_tokens
        self._large_unit = len(ends) / (ranks * UNITS_PER_RANK)
        self._longest_path = int(depths.max()) + 1

    def plan(self) -> list[list[Pass]] | None:
        """Return each rank's passes, all of one shape, unless there are too many units."""
        tops = [Pass() for _ in range(self._ranks)]
        work = [(tops, child_roots(self._ends, 0, len(self._ends)), self._longest_path)]
        while work:
            parents, roots, room = work.pop()  # `room` more rows may stay open, beside the running pass.
            trunks, units = self._divide(roots, room)
            if len(units) > MAX_UNITS:
                return None
            for wave in self._waves(units, room):
                add_steps(parents, wave)
            for trunk in trunks:
                pieces = np.array_split(trunk, math.ceil(len(trunk) / self._pass_tokens))
                below = add_steps(parents, [Step([piece] * self._ranks, stays_open=True) for piece in pieces])
                last = int(trunk[-1])
                work.append((below, child_roots(self._ends, last + 1, int(self._ends[last])), room - len(trunk)))
        return [top.children for top in tops]

    def _divide(self, roots: list[int], room: int) -> tuple[list[np.ndarray], list[_Unit]]:
        """Divide subtrees into the trunks that all ranks open, and the units that lie below none of them."""
        trunks = []
        units = []
        work = [(span, np.empty(0, np.int64)) for span in self._bundled(roots)]
        while work:
            (root, end), stem = work.pop()
            rows = np.concatenate([stem, np.arange(root, end)])
            held = self._lockstep.core_size(rows)
            if end > self._ends[root]:
                units.append(_Unit(rows, self._lockstep.cost(rows), held))
                continue
            fork = trunk_end(self._ends, root)
            stem = rows[: len(stem) + fork - root]
            is_long = len(stem) >= SHORTEST_TRUNK * self._pass_tokens
            is_large = fork < end and not self._lockstep.in_twig[fork - 1] and len(rows) > self._large_unit
            if is_long and end - fork > self._ranks * max(room, self._pass_tokens):
                trunks.append(stem)
            elif held > room or (is_large and not is_long):
                work += [(span, stem) for span in self._bundled(child_roots(self._ends, fork, end))]
            else:
                units.append(_Unit(rows, self._lockstep.cost(rows), held))
        return trunks, units

    def _bundled(self, roots: list[int]) -> list[Span]:
        """Return the rows of each sibling's subtree, with those of small twigs joined into bundles."""
        in_twig = self._lockstep.in_twig
        spans: list[Span] = []
        for root in roots:
            end = int(self._ends[root])
            if spans and in_twig[root] and in_twig[spans[-1][0]] and end - spans[-1][0] <= BUNDLE * self._pass_tokens:
                spans[-1] = (spans[-1][0], end)
            else:
                spans.append((root, end))
        return spans

    def _waves(self, units: list[_Unit], room: int) -> Iterator[list[Step]]:
        """Yield waves until no unit is left. Of several sizes, each has the one that promises the earliest end."""
        left = sorted(units, key=lambda unit: -unit.cost)
        while left:
            choices = []
            for cost in self._wave_costs(left):
                shares, rest = self._deal(left, cost, room)
                steps = self._lockstep.cut([[unit.rows for unit in share] for share in shares], room)
                later = max(sum(unit.cost for unit in rest) / self._ranks, rest[0].cost) if rest else 0
                choices.append((self._lockstep.duration(steps) + later / LATER_EFFICIENCY, steps, rest))
            _, steps, left = min(choices, key=lambda choice: choice[0])
            yield steps

    def _wave_costs(self, left: list[_Unit]) -> list[float]:
        """Return the costs for each rank that are worth trying for the next wave."""
        each_rank = sum(unit.cost for unit in left) / self._ranks
        smallest = left[0].cost * max(self._pass_tokens / len(left[0].rows), 1)
        return sorted({min(smallest * size, each_rank) for size in WAVE_SIZES})

    def _deal(self, units: list[_Unit], cost: float, room: int) -> tuple[Shares, list[_Unit]]:
        """Return a wave in which each rank has about this cost, and the units that are left."""
        shares = [units[rank : rank + 1] for rank in range(self._ranks)]
        stock = _Stock(units[self._ranks :])
        for share in shares:
            while chosen := stock.best_fillers(share, cost, room):
                share += stock.take(chosen)
        left = stock.units
        if sum(unit.cost for unit in left) < cost * self._ranks / 8:  # Too little for a wave of its own.
            left = [unit for unit in left if not _add_to_cheapest(shares, unit, room)]
        return shares, left


class _Stock:
    """The units that are still to be dealt, the costliest first."""

    def __init__(self, units: list[_Unit]) -> None:
        self.units = units
        self._costs = np.array([unit.cost for unit in units])
        self._held = np.array([unit.held for unit in units])

    def best_fillers(self, share: list[_Unit], cost: float, room: int) -> list[int]:
        """Return the places of the one or two units that bring a share closest to a cost, or none if it is closest."""
        if not self.units:
            return []
        gap = cost - sum(unit.cost for unit in share)
        free = room - sum(unit.held for unit in share)
        costs = self._costs
        misses = np.where(self._held <= free, np.abs(gap - costs), np.inf)
        if misses.min() >= abs(gap):
            return []
        if len(costs) <= MAX_PAIRED and gap < 2 * costs[0]:
            fit = (self._held[:, None] + self._held <= free) & ~np.eye(len(costs), dtype=bool)
            pair_misses = np.where(fit, np.abs(gap - costs[:, None] - costs), np.inf)
            if pair_misses.min() < misses.min() - cost / 50:  # Small units are scarce, so a pair must be much closer.
                return list(divmod(int(pair_misses.argmin()), len(costs)))
        return [int(misses.argmin())]

    def take(self, places: list[int]) -> list[_Unit]:
        taken = [self.units[place] for place in places]
        for place in sorted(places, reverse=True):
            del self.units[place]
        self._costs = np.delete(self._costs, places)
        self._held = np.delete(self._held, places)
        return taken


def _add_to_cheapest(shares: Shares, unit: _Unit, room: int) -> bool:
    """Give a unit to the rank that has least among those with room for it. Tell whether there was one."""
    with_room = [share for share in shares if sum(each.held for each in share) + unit.held <= room]
    if with_room:
        min(with_room, key=lambda share: sum(each.cost for each in share)).append(unit)
    return bool(with_room)
