"""Dividing a forest among ranks, so that the busiest has as little to do as it can."""

from itertools import pairwise

import numpy as np

from clawtree.trainer.forest.passes import Pass, agree, plan_passes, traverse

PASS_OVERHEAD = 0.05
"""What a pass costs however few its rows, as a share of a full one."""
MAX_ROUND_PASSES = 8


def plan_forest(depths: np.ndarray, ends: np.ndarray, ranks: int, chunk: int, parity: int) -> list[list[Pass]]:
    """Each rank gets a run of whole branches in depth-first order, and computes their ancestors for itself.

    A token at depth `parity` spends as much in attention as in all its other work. The size of a round is the one
    that takes least time when every pass waits for its slowest rank.
    """
    shares = [(_with_ancestors(start, stop, ends), start) for start, stop in pairwise(_cut(depths, ranks, parity))]

    def plan(passes: int) -> list[list[Pass]]:
        plans = [plan_passes(rows, start, depths, ends, chunk, passes * chunk) for rows, start in shares]
        return plans + [[] for _ in range(ranks - len(plans))]

    def duration(plans: list[list[Pass]]) -> float:
        costs = [
            [(parity + depths[current.rows]).sum() for current, forward in traverse(plan) if forward]
            for plan in agree(plans)
        ]
        return float((np.max(costs, axis=0) + PASS_OVERHEAD * chunk * parity).sum())

    return min(map(plan, range(1, min(int(depths.max()) // chunk + 2, MAX_ROUND_PASSES) + 1)), key=duration)


def _cut(depths: np.ndarray, ranks: int, parity: int) -> list[int]:
    """The bounds of at most `ranks` runs of rows, whose greatest cost is as low as it can be."""
    cuts = _branch_starts(depths)
    costs = np.concatenate([[0], np.cumsum(parity + depths)])[cuts]
    above = depths[cuts[:-1]]
    ancestor_costs = parity * above + above * (above - 1) // 2

    def split(limit: int) -> list[int]:
        chosen = [0]
        while len(chosen) <= ranks and chosen[-1] < len(cuts) - 1:
            reach = costs[chosen[-1]] + limit - ancestor_costs[chosen[-1]]
            chosen.append(max(int(np.searchsorted(costs, reach, "right")) - 1, chosen[-1]))
        return chosen

    low, high = 0, int(costs[-1])
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if split(middle)[-1] == len(cuts) - 1 else (middle + 1, high)
    return cuts[split(high)].tolist()


def plan_chains(depths: np.ndarray, ranks: int) -> list[list[Pass]]:
    """One pass for each path from a root to a leaf. The longest go first, each to the rank that has least."""
    cuts = _branch_starts(depths).tolist()
    chains, path = [], np.empty(0, np.int64)
    for start, stop in pairwise(cuts):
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
    """The first row, and the one after each leaf."""
    return np.concatenate([[0], np.flatnonzero(np.diff(depths) != 1) + 1, [len(depths)]])


def _with_ancestors(start: int, stop: int, ends: np.ndarray) -> np.ndarray:
    return np.concatenate([np.flatnonzero(ends[:start] > start), np.arange(start, stop)])
