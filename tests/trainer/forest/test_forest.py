import random

import pytest

from clawtree.core.records.rollout import Media
from clawtree.core.records.tokens import ints
from clawtree.trainer.forest.forest import build_forest
from tests.support.records import make_call, make_rollout, random_groups


def forest_of(*calls):
    return build_forest([make_rollout([call]) for call in calls])


def test_the_example_in_the_modules_docstring():
    forest = forest_of(make_call([1, 2, 3], [4, 5]), make_call([1, 2], [6, 7]))
    assert forest.tokens.tolist() == [1, 2, 3, 4, 6]
    assert forest.positions.tolist() == [[0, 1, 2, 3, 2]]
    assert forest.subtree_end.tolist() == [5, 5, 4, 4, 5]
    assert forest.targets.rows.tolist() == [2, 3, 1, 4]
    assert forest.targets.tokens.tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("seed", range(50))
def test_each_prefix_is_held_once_and_each_target_has_its_context(seed):
    rollouts = [rollout for group in random_groups(random.Random(seed)) for rollout in group]
    forest = build_forest(rollouts)
    tokens, ends = forest.tokens.tolist(), forest.subtree_end.tolist()
    paths = [tuple(tokens[j] for j in range(i + 1) if i < ends[j]) for i in range(len(tokens))]
    prefixes, targets = set(), []
    for number, rollout in enumerate(rollouts):
        for index, call in enumerate(rollout.calls):
            whole = tuple(rollout.tokens(index))
            prefixes |= {whole[:n] for n in range(1, len(whole))}
            targets += [(number, whole[:n], whole[n]) for n in range(len(whole) - len(call.reply), len(whole))]
    assert sorted(paths) == sorted(prefixes)
    assert forest.depths.tolist() == forest.positions[0].tolist() == [len(path) - 1 for path in paths]
    found = zip(
        *(t.tolist() for t in (forest.targets.rollouts, forest.targets.rows, forest.targets.tokens)), strict=True
    )
    assert [(number, paths[row], token) for number, row, token in found] == targets


def test_token_counts_of_the_three_layouts():
    calls = [make_call([1, 2, 3], [4]), make_call([5], [6, 7], parent=0, shared=4)]
    forest = build_forest([make_rollout(calls), make_rollout(calls)])
    assert (forest.call_tokens, forest.chain_tokens, len(forest.tokens)) == (18, 12, 6)


def test_equal_tokens_with_different_media_never_merge():
    forest = forest_of(*(make_call([1, 9, 9, 2], [3], media=[Media(name, 1, 2)]) for name in ("cat", "dog", "cat")))
    assert forest.tokens.tolist() == [1, 9, 9, 2, 9, 9, 2]
    assert forest.media == [Media("cat", 1, 2), Media("dog", 4, 2)]


def test_explicit_positions_are_kept_on_every_axis():
    placed = make_call([1, 2, 3], [4], positions=[ints([0, 1, 1, 2]), ints([0, 1, 2, 3])])
    assert forest_of(placed, make_call([1, 2, 3], [4])).positions.tolist() == [[0, 1, 1, 2], [0, 1, 2, 2]]


def test_an_image_that_only_an_untrained_call_saw():
    aside = make_call([1, 9, 9], [], media=[Media("cat", 1, 2, 2)], positions=[ints([0, 1, 1])] * 2 + [ints([0, 1, 2])])
    forest = build_forest([make_rollout([aside, make_call([2], [3], parent=0, shared=1)])])
    assert (forest.tokens.tolist(), forest.positions.tolist(), forest.media) == ([1, 2], [[0, 1]] * 3, [])


@pytest.mark.parametrize(("trained", "chain_tokens"), [({0}, 1), ({0, 1}, 3), ({0, 2}, 5)])
def test_a_chain_counts_up_to_its_last_trained_call(trained, chain_tokens):
    calls = [
        make_call(*([[1], [2]] if n in trained else [[1, 2], []]), parent=n - 1 if n else None, shared=2 * n)
        for n in range(3)
    ]
    assert build_forest([make_rollout(calls)]).chain_tokens == chain_tokens
