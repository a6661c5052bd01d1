import pytest

from clawtree.core.records.outline import outline_of
from clawtree.trainer.batch import build_batch
from clawtree.trainer.selection import is_trainable
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.records import make_call, make_rollout


def branchy(score, leaves):
    return make_rollout([make_call([1, 2, n], [7]) for n in range(leaves)], score=score)


def test_the_baseline_is_over_rollouts_and_within_each_group():
    groups = [[branchy(1, 5), branchy(0, 1)], [branchy(10, 1), branchy(10, 1), branchy(13, 1)]]
    batch = build_batch(groups, AlgorithmSettings())
    assert batch.advantages_or_returns.tolist() == pytest.approx(
        [1] * 5 + [-1, -(0.5**0.5), -(0.5**0.5), 2**0.5], abs=1e-4
    )
    assert batch.weights.tolist() == pytest.approx([1 / 25] * 5 + [1 / 5] * 4)


@pytest.mark.parametrize(("labels", "targets"), [("main", [5]), ("Main,side", [2, 5]), ("subagent", [9])])
def test_only_selected_calls_are_targets_and_the_others_remain_context(labels, targets):
    calls = [
        make_call([1], [2], label="side"),
        make_call([3], [5], parent=0, shared=2),
        make_call([8], [9], label="subagent"),
    ]
    batch = build_batch([[make_rollout(calls, score=1)]], AlgorithmSettings(labels=labels.split(",")))
    assert batch.forest.targets.tokens.tolist() == targets and float(batch.weights.sum()) == 1
    assert batch.forest.tokens.tolist() == ([8] if labels == "subagent" else [1, 2, 3])


def test_the_cap_on_leaves():
    assert [is_trainable(outline_of(branchy(1, n)), AlgorithmSettings(max_leaves=3)) for n in (3, 4)] == [True, False]
