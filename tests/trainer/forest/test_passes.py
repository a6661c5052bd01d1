import random
from collections import Counter

import numpy as np
import pytest

from clawtree.trainer.attention.tiles import plan_tiles
from clawtree.trainer.forest.lockstep import Lockstep
from clawtree.trainer.forest.partition import pass_costs, plan_chains, plan_forest
from clawtree.trainer.forest.passes import plan_passes, scored_rows, traverse
from clawtree.trainer.forest.waves import WavePlanner
from tests.support.records import forest_of_paths, random_forest


def arrays(forest):
    return forest.depths.numpy(), forest.subtree_end.numpy()


def ancestors(row, ends):
    return [j for j in range(row + 1) if row < ends[j]]


def open_passes(plan):
    """Yield the stack at each forward run."""
    stack = []
    for current, forward in traverse(plan):
        if forward:
            stack.append(current)
            yield list(stack)
        else:
            assert stack.pop() is current


def owned(plans, rows):
    return sorted(np.concatenate(list(scored_rows(plans, rows).values())).tolist())


def assert_sound(plans, depths, ends, chunk):
    """All ranks have one shape and score each row once. Each holds one path and one chunk, and no row twice."""
    assert len({tuple(forward for _, forward in traverse(plan)) for plan in plans}) == 1
    assert owned(plans, len(depths)) == list(range(len(depths)))
    for stack in (stack for plan in plans for stack in open_passes(plan)):
        held = Counter(row for each in stack for row in each.rows.tolist())
        assert len(stack[-1].rows) <= chunk and held.total() <= depths.max() + 1 + chunk
        assert set(held.values()) <= {1} and (np.diff(stack[-1].rows) > 0).all()
        assert all(held.keys() >= set(ancestors(row, ends)) for row in stack[-1].rows)


@pytest.mark.parametrize("seed", range(60))
def test_a_rank_holds_one_path_and_one_chunk(seed):
    draws = random.Random(seed)
    (depths, ends), ranks, chunk = arrays(random_forest(draws)), draws.randint(1, 4), draws.choice([1, 4, 15, 40, 999])
    plans = plan_forest(depths, ends, ranks, chunk, break_even=20)
    assert_sound(plans, depths, ends, chunk)
    if ranks == 1:
        assert sum(len(stack[-1].rows) for stack in open_passes(plans[0])) == len(depths)


@pytest.mark.parametrize("seed", range(60))
def test_so_it_does_in_waves(seed):
    draws = random.Random(seed)
    (depths, ends), ranks, chunk = arrays(random_forest(draws)), draws.randint(2, 4), draws.choice([1, 2, 4, 15, 40])
    lockstep = Lockstep(depths, ends, chunk, 20, draws.randint(1, chunk))
    assert_sound(WavePlanner(depths, ends, ranks, lockstep).plan(), depths, ends, chunk)


def test_a_crowd_of_short_rollouts_is_dealt_in_bundles(monkeypatch):
    """Dealing takes time quadratic in the units."""
    paths = [[1] * 30 + [first, second] for first in range(20) for second in range(10)] + [[2, n] for n in range(300)]
    depths, ends = arrays(forest_of_paths(paths))
    planner = WavePlanner(depths, ends, 2, Lockstep(depths, ends, 128, 20, 64))
    dealt = []
    waves = planner._waves
    monkeypatch.setattr(planner, "_waves", lambda units, room: dealt.extend(units) or waves(units, room))
    assert_sound(planner.plan(), depths, ends, 128)
    assert len(dealt) < 100


@pytest.mark.parametrize("seed", range(2))
def test_ranks_stay_busy_where_every_turn_is_a_leaf(seed):
    """OpenClaw's shape at a hundredth of its length."""
    draws = random.Random(seed)
    paths = []
    for rollout in range(2, 130):
        turns = min(int(draws.lognormvariate(3, 0.5)) + 2, 47)
        paths += [[1] * 90 + [rollout] * (7 + 12 * turn) + [0] * 10 for turn in range(turns)]
    depths, ends = arrays(forest_of_paths(paths))
    costs = pass_costs(plan_forest(depths, ends, 8, 164, break_even=123), depths, 123)
    assert costs.mean(0).sum() > 0.9 * costs.max(0).sum()
    assert costs.shape[1] < 1.3 * len(depths) / (8 * 164)


def test_ranks_stay_busy_on_large_leaves_along_a_short_spine():
    """A GUI agent's shape at a hundredth of its length: each leaf fills two thirds of a pass."""
    draws = random.Random(0)
    paths = [[1] * 5 + [r] * 2 * turn + [0] * 108 for r in range(2, 50) for turn in range(1, draws.randint(8, 36))]
    depths, ends = arrays(forest_of_paths(paths))
    costs = pass_costs(plan_forest(depths, ends, 4, 164, break_even=245), depths, 245)
    assert costs.mean(0).sum() > 0.9 * costs.max(0).sum()
    assert costs.shape[1] < 1.3 * len(depths) / (4 * 164)


@pytest.mark.parametrize("seed", range(10))
def test_chains_are_whole_paths_and_score_each_row_once(seed):
    depths, ends = arrays(random_forest(random.Random(seed)))
    plans = plan_chains(depths, 3)
    assert owned(plans, len(depths)) == list(range(len(depths)))
    assert all(
        chain.rows.tolist() == ancestors(chain.rows[-1], ends) for plan in plans for chain in plan if len(chain.rows)
    )


def shared_preamble(tasks, rollouts):
    paths = [[1] * 150 + [t] * 9 + [r] * 74 for t in range(2, 2 + tasks) for r in range(100, 100 + rollouts)]
    return arrays(forest_of_paths(paths))


def test_passes_are_few_and_large():
    (plan,) = plan_forest(*shared_preamble(4, 8), 1, 400, break_even=300)
    assert [len(stack[-1].rows) for stack in open_passes(plan)] == [186, *[370] * 6, 148]


def test_a_spine_with_a_leaf_at_each_turn_stays_in_few_passes():
    (plan,) = plan_forest(
        *arrays(forest_of_paths([[1] * 5 * n + [2] * 5 for n in range(1, 201)])), 1, 500, break_even=300
    )
    assert len(list(open_passes(plan))) <= 5


def test_ranks_get_equal_costs():
    depths, ends = shared_preamble(5, 16)
    plans = plan_forest(depths, ends, 4, 400, break_even=300)
    costs = [sum((300 + depths[stack[-1].rows]).sum() for stack in open_passes(plan)) for plan in plans]
    assert max(costs) / min(costs) < 1.02


@pytest.mark.parametrize("lengths", [(10, 120), (80, 480)])
@pytest.mark.parametrize("ranks", [2, 8])
def test_with_unequal_rollouts_ranks_wait_little_for_each_other(ranks, lengths):
    draws = random.Random(0)
    paths = [[1] * 120 + [t] * 7 + [r] * draws.randint(*lengths) for t in range(2, 34) for r in range(100, 108)]
    depths, ends = arrays(forest_of_paths(paths))
    plans = plan_forest(depths, ends, ranks, 164, break_even=245)
    costs = np.array([[(245 + depths[s[-1].rows]).sum() for s in open_passes(plan)] for plan in plans])
    assert costs.max(0).sum() < 1.3 * costs.sum() / ranks


@pytest.mark.parametrize("seed", range(60))
def test_tiles_cover_each_visible_pair_once_and_no_other(seed):
    draws = random.Random(seed)
    depths, ends = arrays(random_forest(draws))
    window, block = draws.choice([(None, None), (None, 4), (1, 1), (5, 5), (9, 4)])
    for stack in open_passes(draws.choice(plan_forest(depths, ends, 2, draws.choice([3, 15, 999]), break_even=20))):
        if not len(stack[-1].rows):
            continue
        sources, pairs = [each.rows for each in stack if len(each.rows)], []
        for tile in plan_tiles(sources, depths, ends, window, block):
            run = np.searchsorted(tile.runs, np.arange(len(sources[-1])), "right")
            for i, query in enumerate(sources[-1][tile.queries].tolist()):
                for j, key in enumerate(sources[tile.source][tile.keys].tolist()):
                    if (j <= i and run[i] == run[j]) if tile.runs else (tile.edge is None or j - i >= tile.edge):
                        pairs.append((query, key))
        seen = [(row, key) for row in sources[-1].tolist() for key in ancestors(row, ends)[-(window or 0) :]]
        assert sorted(pairs) == seen


def prompt_with_three_replies(length):
    """The forest of the worked examples in passes.py and partition.py."""
    depths = np.concatenate([np.arange(length + 3), length + np.arange(2), length + np.arange(2)])
    ends = np.repeat(length + np.array([7, 3, 5, 7]), [length, 3, 2, 2])
    return depths, ends


def test_the_worked_example_of_passes():
    def shape(passes):
        return [(each.rows.tolist(), shape(each.children)) for each in passes]

    plan = plan_passes(np.arange(13), *prompt_with_three_replies(6), pass_tokens=4, pack_tokens=4)
    assert shape(plan) == [([0, 1, 2], [([3, 4, 5], [([6, 7, 8], []), ([9, 10, 11, 12], [])])])]


def test_the_worked_example_of_two_trunks():
    depths = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 6, 7, 8, 4, 5])
    ends = np.repeat([14, 12, 9, 12, 14], [4, 2, 3, 3, 2])
    (prompt,) = plan_passes(np.arange(14), depths, ends, pass_tokens=4, pack_tokens=4)
    (rest,) = prompt.children
    assert [*prompt.rows, *rest.rows] == [0, 1, 2, 3, 4, 5]
    assert [each.rows.tolist() for each in rest.children] == [[6, 7, 8], [9, 10, 11], [12, 13]]


def test_the_worked_example_of_dividing_among_ranks():
    plans = plan_forest(*prompt_with_three_replies(4), ranks=2, pass_tokens=64, break_even=100)
    shares = [(only.rows.tolist(), scored_rows(plans, 11)[only][0]) for (only,) in plans]
    assert shares == [([0, 1, 2, 3, 4, 5, 6], 0), ([0, 1, 2, 3, 7, 8, 9, 10], 7)]
