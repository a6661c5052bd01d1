"""Dividing a forest among ranks, so that the busiest has as little to do as it can.

Each rank takes a stretch of whole branches in depth-first order, and computes their ancestors for itself, so ranks
exchange no keys or values. Take a prompt of 4 tokens with three replies, of 3, 2 and 2 tokens, on two ranks:

    row     0 1 2 3 4 5 6 7 8 9 10
    token   p p p p a a a b b c c
    rank 0  x x x x x x x
    rank 1  + + + +       x x x x

Rank 1 computes the prompt (+) only for its keys and values. A row's targets are scored in the first pass that has it.
Where rollouts are long, stretches of equal cost still differ pass by pass, and the waves of waves.py do better.

A token's cost is taken to be `break_even + depth`: a fixed amount of work in the MLPs and projections, and attention
that grows with its depth. `break_even` is the depth at which the two are equal.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from clawtree.trainer.forest.lockstep import COLLECTIVES, Lockstep, add_steps
from clawtree.trainer.forest.passes import Pass, align_plans, plan_passes, traverse
from clawtree.trainer.forest.waves import WavePlanner

PASS_OVERHEAD = 0.05
"""What a pass costs however few its rows, as a share of a full one."""
MAX_PASSES_PER_PACK = 8
LONG_PATH = 1 / 4
"""Waves are tried when the longest path fills this share of a pass."""
TWIGS_PER_PASS = (2, 3)
WAVE_COUNTS = 5
"""How many numbers of waves are tried for stretches."""
GOOD_ENOUGH = 0.9
"""Waves that reach this share of the ideal speed are taken without a look at the other plans."""


def plan_forest(
    depths: np.ndarray, ends: np.ndarray, ranks: int, pass_tokens: int, break_even: int
) -> list[list[Pass]]:
    """Return each rank's passes, as trees of one shape. `ends` is the forest's `subtree_end`.

    Several plans are tried. The one that takes least time wins, given that every pass waits for its slowest rank.
    """
    overhead = (PASS_OVERHEAD if ranks == 1 else COLLECTIVES) * pass_tokens * break_even

    def duration(plans: list[list[Pass]]) -> float:
        return float((pass_costs(plans, depths, break_even).max(0) + overhead).sum())

    def stretches(count: int) -> list[np.ndarray]:
        shares = [_with_ancestors(*bounds, ends) for bounds in pairwise(_balanced_bounds(depths, count, break_even))]
        return shares + [shares[0][:0]] * (count - len(shares))

    def is_too_slow() -> bool:
        ideal = ((break_even + depths).sum() + overhead * len(depths) / pass_tokens) / ranks
        return all(duration(plans) > ideal / GOOD_ENOUGH for plans in candidates)

    longest_path = int(depths.max()) + 1
    locksteps = []
    if ranks > 1 and longest_path >= LONG_PATH * pass_tokens:
        twig_sizes = [max(pass_tokens // twigs, 1) for twigs in TWIGS_PER_PASS]
        locksteps = [Lockstep(depths, ends, pass_tokens, break_even, size) for size in twig_sizes]
    candidates = list(filter(None, (WavePlanner(depths, ends, ranks, lockstep).plan() for lockstep in locksteps)))
    for lockstep in locksteps:
        if is_too_slow():
            candidates += _in_waves(stretches, ranks, lockstep, longest_path)
    if is_too_slow():
        candidates += _each_by_itself(stretches(ranks), depths, ends, pass_tokens)
    return min(candidates, key=duration)


def pass_costs(plans: list[list[Pass]], depths: np.ndarray, break_even: int) -> np.ndarray:
    """Return the cost of each pass, shaped [ranks, passes]."""
    rows = [[current.rows for current, forward in traverse(plan) if forward] for plan in plans]
    return np.array([[(break_even + depths[each]).sum() for each in own] for own in rows])


def _in_waves(
    stretches: Callable[[int], list[np.ndarray]], ranks: int, lockstep: Lockstep, room: int
) -> Iterator[list[list[Pass]]]:
    """Yield the plan in which each wave gives every rank one stretch, with the fewest waves that fit into `room`.

    It suits short rollouts, and a GUI agent's, whose many large leaves hang from a short spine.
    """
    waves = max(math.ceil(np.count_nonzero(~lockstep.in_twig) / (ranks * room)), 1)
    for _ in range(WAVE_COUNTS):
        shares = stretches(waves * ranks)
        if max(map(lockstep.core_size, shares)) <= room:
            shares.sort(key=lockstep.core_size, reverse=True)
            tops = [Pass() for _ in range(ranks)]
            for first in range(0, len(shares), ranks):
                add_steps(tops, lockstep.cut([[rows] for rows in shares[first : first + ranks]], room))
            yield [top.children for top in tops]
            return
        waves += 1 + waves // 4


def _each_by_itself(
    shares: list[np.ndarray], depths: np.ndarray, ends: np.ndarray, pass_tokens: int
) -> Iterator[list[list[Pass]]]:
    """Yield plans in which each rank cuts its own stretch, for several sizes of a pack."""
    most_passes = min(int(depths.max()) // pass_tokens + 2, MAX_PASSES_PER_PACK)
    for passes in range(1, most_passes + 1):
        yield align_plans([plan_passes(rows, depths, ends, pass_tokens, passes * pass_tokens) for rows in shares])


def _balanced_bounds(depths: np.ndarray, ranks: int, break_even: int) -> list[int]:
    """Return the bounds of at most `ranks` stretches of rows, whose greatest cost is as low as it can be."""
    cuts = _branch_starts(depths)
    last_cut = len(cuts) - 1
    cost_before = np.concatenate([[0], np.cumsum(break_even + depths)])[cuts]
    ancestors = depths[cuts[:-1]]
    ancestor_costs = break_even * ancestors + ancestors * (ancestors - 1) // 2

    def split(limit: int) -> list[int]:
        """Give each rank in turn as many branches as `limit` pays for, and return the indices of the cuts."""
        chosen = [0]
        while len(chosen) <= ranks and chosen[-1] < last_cut:
            reach = cost_before[chosen[-1]] + limit - ancestor_costs[chosen[-1]]
            chosen.append(max(int(np.searchsorted(cost_before, reach, "right")) - 1, chosen[-1]))
        return chosen

    limits = range(int(cost_before[-1]))
    lowest_limit = bisect_left(limits, True, key=lambda limit: split(limit)[-1] == last_cut)
    return cuts[split(lowest_limit)].tolist()


def plan_chains(depths: np.ndarray, ranks: int) -> list[list[Pass]]:
    """Return each rank's passes for a model that cannot train on the forest: one for each path from root to leaf.

    The longest go first, each to the rank that has least.
    """
    chains = []
    path = np.empty(0, np.int64)
    for start, stop in pairwise(_branch_starts(depths).tolist()):
        path = np.concatenate([path[: depths[start]], np.arange(start, stop)])
        chains.append(Pass(path))
    plans: list[list[Pass]] = [[] for _ in range(ranks)]
    loads = np.zeros(ranks, np.int64)
    for chain in sorted(chains, key=lambda chain: -len(chain.rows)):
        rank = loads.argmin()
        plans[rank].append(chain)
        loads[rank] += len(chain.rows)
    return align_plans(plans)


def _branch_starts(depths: np.ndarray) -> np.ndarray:
    """Return the first row, and the one after each leaf."""
    return np.concatenate([[0], np.flatnonzero(np.diff(depths) != 1) + 1, [len(depths)]])


def _with_ancestors(start: int, stop: int, ends: np.ndarray) -> np.ndarray:
    return np.concatenate([np.flatnonzero(ends[:start] > start), np.arange(start, stop)])
