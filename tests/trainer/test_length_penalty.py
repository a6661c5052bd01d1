import pytest

from clawtree.trainer.advantages import token_values
from clawtree.trainer.settings import AlgorithmSettings
from tests.support.records import make_call, make_rollout


def group(*scores_and_lengths):
    rollouts = []
    for score, length in scores_and_lengths:
        call = make_call([5], [6] * length)
        call.reply_tokens = length
        rollouts.append(make_rollout([call], score=score))
    return rollouts


def values(rollouts, name="grpo"):
    return [float(tokens.unique()) for (tokens,) in token_values(rollouts, AlgorithmSettings(name, length_penalty=0.1))]


def test_among_equal_scores_the_shorter_wins_by_the_penalty_alone():
    solved = group((1.0, 1000), (1.0, 2000))
    assert values(solved) == pytest.approx([0.045, -0.045])
    assert values(solved, "ppo") == pytest.approx([0.9, 0.81])
    assert values(group((-1.0, 1000), (-1.0, 2000))) == pytest.approx([0.045, -0.045])
    assert not AlgorithmSettings(length_penalty=0.1).has_zero_variance(solved)


def test_giving_up_early_never_pays():
    failed = group((0.0, 10), (0.0, 2000))
    assert values(failed) == [0, 0] and AlgorithmSettings(length_penalty=0.1).has_zero_variance(failed)
    assert values(group((0.0, 1), (1.0, 50_000)), "ppo")[1] > 0
