import pickle
import subprocess
import sys

import pytest

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.records.token_masks import FORCED, TokenMasks, compress_mask
from clawtree.core.records.tokens import ints
from clawtree.trainer.algorithms.catalogue import ALGORITHMS
from clawtree.trainer.batch import build_batch
from clawtree.trainer.losses.catalogue import LOSSES
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.paths import ROOT
from tests.support.records import make_call, make_rollout

GROUP = [make_rollout([make_call([5, 6], [7 + score])], score=score) for score in (0, 1, 5)]


WITH_A_CRITIC = """
from clawtree.trainer.algorithms.algorithm import Algorithm, Critic

def discounted(group, settings):
    return [each.score * settings.discount**left for each in group for left in reversed(range(len(each.calls)))]

critic = Critic(
    returns=discounted,
    advantages=lambda returns, values: (returns - values).sign(),
    loss=lambda returns, values: (returns - values).abs(),
)
SIGNED = Algorithm(critic=critic, per_call=True, min_group=1, needs_anchors=True)
NOTHING = 3
"""


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    (tmp_path / "signed_critic.py").write_text(WITH_A_CRITIC)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "signed_critic.py"


@pytest.mark.parametrize("name", ["{file}:SIGNED", "signed_critic:SIGNED", "signed"])
def test_an_algorithm_with_a_critic_takes_one_file_and_at_most_one_line(tiny_model, own_file, monkeypatch, name):
    monkeypatch.setitem(ALGORITHMS.shipped, "signed", "signed_critic:SIGNED")
    settings = AlgorithmSettings(name.format(file=own_file), group_size=1, discount=0.5, value_warmup=0)
    settings.check_traits()
    assert settings.needs_anchors and settings.min_group == 1

    trainer = Trainer(tiny_model, settings, LearnerSettings(lr=1e-3, critic_lr=1e-3))
    group = [make_rollout([make_call([5, 6], [7], logprob=-20), make_call([8, 9], [10], logprob=-20)], score=4)]
    forest = build_batch([group], settings).forest
    before = trainer.logprobs(forest)
    metrics = trainer.step([group]).metrics
    assert metrics["value_loss"] == pytest.approx(3)  # The returns are 2 and 4, and the values start at 0.
    assert metrics["loss"] == pytest.approx(-2)  # Each advantage is 1, and each importance weight is capped at 2.
    assert (trainer.logprobs(forest) > before).all() and (trainer.critic.evaluate(forest) > 0).all()


def test_the_manuals_example_gives_its_returns(tmp_path):
    example = (ROOT / "docs/objectives.md").read_text().split("```python\n")[1].partition("```")[0]
    (tmp_path / "mine.py").write_text(example)
    settings = AlgorithmSettings(f"{tmp_path}/mine.py:SHORT_PPO")
    assert build_batch([GROUP], settings).advantages_or_returns.tolist() == pytest.approx([-0.01, 0.99, 4.99])


def test_a_dry_run_stands_in_for_an_algorithm_with_one_of_its_size(own_file, tmp_path):
    assert AlgorithmSettings(f"{own_file}:SIGNED").for_dry_run().name == "ppo"
    assert settings_for(tmp_path, "None").for_dry_run().name == "grpo"
    assert AlgorithmSettings("gspo").for_dry_run().name == "gspo"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SIGNED", {"replace_flat": 1}, "from the critic"),
        ("discounted", {"group_size": 1}, "give 2 or more"),
        ("NOTHING", {}, "is not a function or an Algorithm"),
    ],
)
def test_a_users_algorithm_is_checked_only_once_it_may_be_run(own_file, name, options, message):
    settings = AlgorithmSettings(f"{own_file}:{name}", **options)
    with pytest.raises(InputError, match=message):
        settings.check_traits()


def test_the_shipped_algorithms_traits_are_read_without_pytorch():
    code = f"""
import sys
from clawtree.trainer.settings import AlgorithmSettings
assert all(AlgorithmSettings(loss=name).clip for name in {list(LOSSES.shipped)})
print([AlgorithmSettings(name, teacher="any").min_group for name in {list(ALGORITHMS.shipped)}], "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2, 2, 2, 1, 1] False\n"


def settings_for(folder, body):
    (folder / "Mine.py").write_text(f"\ufeffdef rank(group):\r\n    return {body}\r\n")
    return AlgorithmSettings(f"{folder}/Mine.py:rank")


def test_it_gives_the_advantages_also_where_its_file_is_absent(tmp_path):
    settings = settings_for(tmp_path, "[each.score - 2 for each in group]")
    settings.check_traits()
    (tmp_path / "Mine.py").unlink()
    batch = build_batch([GROUP], pickle.loads(pickle.dumps(settings)))
    assert batch.forest.targets.tokens.tolist() == [7, 8, 12]
    assert batch.advantages_or_returns.tolist() == [-2, -1, 3]


@pytest.mark.parametrize("body", ["[1, 2]", "[0, 1, float('nan')]", "None", "1 / 0", "[[1, 2]] * 3", "[[[1, 2]]] * 3"])
def test_a_wrong_answer_stops_the_step(tmp_path, body):
    with pytest.raises(ClawtreeError, match=r"Mine\.py:rank"):
        build_batch([GROUP], settings_for(tmp_path, body))


@pytest.mark.parametrize(
    ("estimates", "expected"),
    [
        ("[[1, 2], 3]", [1, 1, 2, 2, 2, 3]),
        ("[[[1, 2], [3, 4, 5]], [[6]]]", [1, 2, 3, 4, 5, 6]),
        ("[[1, __import__('torch').arange(3)], __import__('numpy').array([7])]", [1, 1, 0, 1, 2, 7]),
        ("[[4], 5]", [4, 4, 4, 4, 4, 5]),
    ],
)
def test_an_advantage_may_be_for_a_rollout_a_call_or_a_token(tmp_path, estimates, expected):
    group = [make_rollout([make_call([5], [6, 7]), make_call([8], [9, 10, 11])]), make_rollout([make_call([5], [12])])]
    assert build_batch([group], settings_for(tmp_path, estimates)).advantages_or_returns.tolist() == expected


def test_a_tokens_advantage_stays_with_it_past_forced_tokens_and_untrained_calls(tmp_path):
    constrained = make_call([8], [9, 10, 11])
    constrained.masks = TokenMasks([compress_mask(b"\xff" * 8)], ints([0, FORCED, 0]))
    side = make_call([5], [6, 7])
    side.label = "side"
    batch = build_batch([[make_rollout([side, constrained])]], settings_for(tmp_path, "[[[1, 2], [3, 4, 5]]]"))
    assert (batch.forest.targets.tokens.tolist(), batch.advantages_or_returns.tolist()) == ([9, 11], [3, 5])


def test_one_that_uses_chance_gives_every_rank_the_same(tmp_path):
    settings = settings_for(tmp_path, "[__import__('random').random() for _ in group]")
    first, second = (build_batch([GROUP], settings).advantages_or_returns.tolist() for _ in range(2))
    assert first == second
