"""Dividing a forest among ranks, so that the busiest has as little to do as it can.

Each rank takes a stretch of whole branches in depth-first order, and computes their ancestors for itself, so ranks
exchange no keys or values. Take a prompt of 4 tokens with three replies, of 3, 2 and 2 tokens, on two ranks:

    row     0 1 2 3 4 5 6 7 8 9 10
    token   p p p p a a a b b c c
    rank 0  x x x x x x x
    rank 1  + + + +       x x x x

Rank 1 computes the prompt (+) only for its keys and values. Rank 0 scores the targets on those rows, which is what
`first_own=7` says in rank 1's passes.

A token's cost is taken to be `break_even + depth`: a fixed amount of work in the MLPs and projections, and attention
that grows with its depth. `break_even` is the depth at which the two are equal.
"""

from bisect import bisect_left
from itertools import pairwise

import numpy as np

from clawtree.trainer.forest.passes import Pass, align_plans, plan_passes, traverse

PASS_OVERHEAD = 0.05
"""What a pass costs however few its rows, as a share of a full one."""
MAX_PASSES_PER_PACK = 8


def plan_forest(
    depths: np.ndarray, ends: np.ndarray, ranks: int, pass_tokens: int, break_even: int
) -> list[list[Pass]]:
    """Return each rank's passes. `ends` is the forest's `subtree_end`.

    Several sizes of a pack are tried. The one that takes least time wins, given that every pass waits for its
    slowest rank.
    """
    bounds = _balanced_bounds(depths, ranks, break_even)
    shares = [(_with_ancestors(start, stop, ends), start) for start, stop in pairwise(bounds)]

    def plan(passes_per_pack: int) -> list[list[Pass]]:
        pack_tokens = passes_per_pack * pass_tokens
        plans = [plan_passes(rows, first_own, depths, ends, pass_tokens, pack_tokens) for rows, first_own in shares]
        return plans + [[] for _ in range(ranks - len(plans))]

    def duration(plans: list[list[Pass]]) -> float:
        costs = [
            [(break_even + depths[current.rows]).sum() for current, forward in traverse(plan) if forward]
            for plan in align_plans(plans)
        ]
        return float((np.max(costs, axis=0) + PASS_OVERHEAD * pass_tokens * break_even).sum())

    most_passes = min(int(depths.max()) // pass_tokens + 2, MAX_PASSES_PER_PACK)
    return min(map(plan, range(1, most_passes + 1)), key=duration)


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
        chains.append(Pass(path, start))
    plans: list[list[Pass]] = [[] for _ in range(ranks)]
    loads = np.zeros(ranks, np.int64)
    for chain in sorted(chains, key=lambda chain: -len(chain.rows)):
        rank = loads.argmin()
        plans[rank].append(chain)
        loads[rank] += len(chain.rows)
    return plans


def _branch_starts(depths: np.ndarray) -> np.ndarray:
    """Return the first row, and the one after each leaf."""
    return np.concatenate([[0], np.flatnonzero(np.diff(depths) != 1) + 1, [len(depths)]])


def _with_ancestors(start: int, stop: int, ends: np.ndarray) -> np.ndarray:
    return np.concatenate([np.flatnonzero(ends[:start] > start), np.arange(start, stop)])
