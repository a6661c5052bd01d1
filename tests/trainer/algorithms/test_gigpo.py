import random

import pytest
import torch

from clawtree.core.devices import Action
from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Step
from clawtree.trainer.algorithms import gigpo, grpo
from clawtree.trainer.batch import build_batch
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.records import make_call, make_rollout, random_groups


def episode(score, *anchors):
    return make_rollout([make_call([1], [2], anchor=anchor) for anchor in anchors], score=score)


GROUP = [episode(1, "s0", "s1", "s2"), episode(0, "s0", "s1"), episode(1, "s0", "s3")]
CLAWGUI = AlgorithmSettings("gigpo", standardise=False, baseline="turns")
INVALID = -1


@pytest.mark.parametrize(
    ("standardise", "expected"),
    [
        (False, [0.5707, 0.7607, 0.2857, -1.3318, -1.1893, 0.6182, 0.2857]),
        (True, [1.1180, 1.2926, 0.5855, -2.6174, -2.1710, 1.2067, 0.5855]),
    ],
)
def test_with_the_settings_of_clawgui(standardise, expected):
    settings = AlgorithmSettings("gigpo", standardise=standardise, baseline="turns")
    assert gigpo.advantages(GROUP, settings) == pytest.approx(expected, abs=1e-4)


def test_by_default_a_long_rollout_weighs_no_more_in_the_baseline():
    found = gigpo.advantages(GROUP, AlgorithmSettings("gigpo", standardise=False, discount=0.5, turn_weight=2))
    whole, own = [1 / 3] * 3 + [-2 / 3] * 2 + [1 / 3] * 2, [0, 0.25, 0, -0.25, -0.25, 0.25, 0]
    assert found == pytest.approx([a + 2 * b for a, b in zip(whole, own, strict=True)])


def test_turns_without_an_anchor_are_never_compared():
    for seed in range(20):
        groups = random_groups(random.Random(seed))
        ours, plain = (build_batch(groups, AlgorithmSettings(name)) for name in ("gigpo", "grpo"))
        assert torch.equal(ours.advantages_or_returns, plain.advantages_or_returns) and torch.equal(
            ours.weights, plain.weights
        )


def test_each_token_gets_its_turns_advantage_and_a_subagent_that_of_the_turn_that_started_it():
    slow = [
        make_call([9], [9], label="side"),
        make_call([1], [3, 3], anchor="start"),
        make_call([8], [4], label="subagent"),
        make_call([1], [5], anchor="start"),
    ]
    quick = [make_call([1], [6], anchor="start")]
    flat = [episode(0, "start"), episode(0, "start")]
    settings = AlgorithmSettings("gigpo", standardise=False, discount=0.4, labels=["main", "subagent"])
    batch = build_batch([flat, [make_rollout(slow, score=1), make_rollout(quick, score=1)]], settings)
    assert batch.forest.targets.tokens.tolist() == [3, 3, 4, 5, 6]
    assert batch.advantages_or_returns.tolist() == pytest.approx([-0.4, -0.4, -0.4, 0.2, 0.2])
    assert batch.weights.tolist() == pytest.approx([1 / 16] * 4 + [1 / 4])


@pytest.mark.parametrize("wrong", [{"discount": 0}, {"discount": 1.1}, {"turn_weight": -1}, {"baseline": "leaves"}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(InputError, match=f"algorithm.{next(iter(wrong))}"):
        AlgorithmSettings("gigpo", **wrong)


def on_screens(score, *steps):
    """Each step is an anchor and a reward, which is `INVALID` for an invalid action."""
    made = [(at, Step("", None) if reward == INVALID else Step("", Action("wait"), reward)) for at, reward in steps]
    return make_rollout([make_call([1], [2], anchor=anchor, step=step) for anchor, step in made], score=score)


def test_steps_without_rewards_leave_the_test_vector_as_it_is():
    stepped = [on_screens(each.score, *((call.anchor, None) for call in each.calls)) for each in GROUP]
    assert gigpo.advantages(stepped, CLAWGUI) == gigpo.advantages(GROUP, CLAWGUI)


def test_step_rewards_and_the_penalty_with_the_settings_of_clawgui():
    group = [on_screens(1, ("s0", 1), ("s1", INVALID), ("s1", None)), on_screens(0, ("s0", 1), ("s2", None))]
    totals = [1.5, 1.4, 1.5, 1, 1]
    returns = [0.5 + 0.95**2, 0.95 - 0.1, 1, 1, 0]
    first, second = (returns[0] - returns[3]) / 2, (returns[1] - returns[2]) / 2
    expected = [total - 1.28 + own for total, own in zip(totals, [first, second, -second, -first, 0], strict=True)]
    assert gigpo.advantages(group, CLAWGUI) == pytest.approx(expected)


def test_a_penalty_among_equal_scores_is_standardised_like_any_difference():
    group = [on_screens(0, ("", INVALID), ("", None)), on_screens(0, ("", None))]
    found = gigpo.advantages(group, AlgorithmSettings("gigpo"))
    assert found == pytest.approx([-(3**0.5), 3**-0.5, 3**-0.5], abs=1e-4)
    assert not AlgorithmSettings("gigpo").has_zero_variance(group)
    assert AlgorithmSettings("gigpo", invalid_penalty=0).has_zero_variance(group)


def test_without_the_turn_advantage_it_is_grpo_on_outcome_and_step_rewards():
    group = [on_screens(score, ("s", reward), ("t", 1), ("u", None)) for score, reward in [(0, 0), (0, 1), (1, 0)]]
    plain = grpo.advantages([episode(total) for total in (0.5, 1, 1.5)], AlgorithmSettings())
    found = gigpo.advantages(group, AlgorithmSettings("gigpo", turn_weight=0))
    assert found == pytest.approx([advantage for advantage in plain for _ in range(3)])
