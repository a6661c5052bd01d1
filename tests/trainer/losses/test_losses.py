import math
import pickle

import pytest
import torch

from clawtree.core.errors import ClawtreeError, InputError
from clawtree.trainer.losses.loss import LossInputs
from clawtree.trainer.losses.objective import token_losses, token_statistics
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.objective import gradient_error
from tests.support.paths import ROOT
from tests.support.records import make_call, make_rollout


def one_token(loss, now, old, sampler, advantage):
    """The loss, its gradient by the log-probability, and whether it is clipped, from the token's probabilities."""
    settings = AlgorithmSettings(loss=loss)
    logprobs, old, sampler = (torch.tensor([math.log(each)]) for each in (now, old, sampler))
    advantages = torch.tensor([float(advantage)])
    tokens = LossInputs(logprobs.requires_grad_(), old, sampler, advantages, torch.zeros(1), settings.clip, 2.0)
    value = token_losses(tokens, settings)
    value.backward()
    return value.item(), logprobs.grad.item(), bool(token_statistics(tokens, settings)["clip_fraction"])


@pytest.mark.parametrize(
    ("ratio", "advantage", "importance", "gradient"),
    [
        (1.25, 1, 1, -1.25),
        (1.3, 1, 1, 0),
        (1.3, -1, 1, 1.3),
        (0.75, -1, 1, 0),
        (0.75, 1, 1, -0.75),
        (1, 1, 5, -2),
        (1, 1, 0.01, -0.01),
    ],
)
def test_clipping_and_the_truncated_importance_weight(ratio, advantage, importance, gradient):
    found = one_token("clipped", 0.001 * ratio, 0.001, 0.001 / importance, advantage)
    assert found[1:] == (pytest.approx(gradient, rel=1e-5), gradient == 0)


@pytest.mark.parametrize(
    ("now", "sampler", "advantage", "expected"),
    [
        (0.5, 0.25, 1, (1.386294, -2, False)),  # -2 * 1 * ln 0.5
        (0.5, 0.05, 2, (6.931472, -10, True)),  # The weight 10 is clipped to 5, and the token still has a gradient.
        (0.5, 0.05, -1, (-3.465736, 5, True)),
        (0.01, 0.5, -3, (-0.276310, 0.06, False)),  # There is no lower bound: 0.02 * 3 * ln 0.01
    ],
)
def test_cispo_is_the_clipped_weight_times_the_advantage_times_the_log_probability(now, sampler, advantage, expected):
    assert one_token("cispo", now, 0.3, sampler, advantage) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("now", "sampler", "advantage", "expected"),
    [
        (0.001, 0.0001, 1, (-10, -10, False)),  # A ratio of 10, yet the probability moves by only 0.0009.
        (0.75, 0.99, -1, (0, 0, True)),  # It has fallen by 0.24, and would fall further.
        (0.75, 0.99, 2, (-1.515152, -1.515152, False)),  # The same, on its way back.
        (0.8, 0.99, -1, (0.808081, 0.808081, False)),
        (0.99, 0.78, 1, (0, 0, True)),  # A ratio of 1.27, which PPO's clip would allow.
        (0.99, 0.78, -1, (1.269231, 1.269231, False)),
        (0.1, 1e-30, -1, (20, 20, False)),
    ],
)
def test_dppo_masks_a_token_by_its_change_in_probability(now, sampler, advantage, expected):
    assert one_token("dppo", now, 0.3, sampler, advantage) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("seed", "algorithm"), [(0, {"loss": "cispo"}), (1, {"entropy_bonus": 3.0})])
def test_on_the_forest_the_gradient_is_that_of_each_call(models, seed, algorithm):
    assert gradient_error(models("llama"), seed, algorithm=algorithm) < 1e-4


def test_a_loss_that_would_ignore_gspos_ratio_is_refused():
    with pytest.raises(InputError, match="would ignore the ratio"):
        AlgorithmSettings("gspo", loss="dppo")


def own_loss(folder, body):
    (folder / "mine.py").write_text(f"def loss(tokens):\n    return {body}\n")
    return AlgorithmSettings(loss=f"{folder}/mine.py:loss")


def step(model, settings, scores=(1.0, 0.0, 0.5)):
    calls = [make_call([5, 6], [8 + index, 3, 4], logprob=-6) for index in range(3)]
    group = [make_rollout([call], score=score) for call, score in zip(calls, scores, strict=True)]
    return Trainer(model, settings, LearnerSettings(pass_tokens=3)).step([group]).metrics


def test_the_manuals_loss_has_the_default_gradient_in_a_first_update_and_travels(tiny_model, tmp_path):
    example = (ROOT / "docs/objectives.md").read_text().split("```python\n")[2].partition("```")[0]
    (tmp_path / "mine.py").write_text(example)
    settings = AlgorithmSettings(loss=f"{tmp_path}/mine.py:reinforce")
    settings.check_traits()
    (tmp_path / "mine.py").unlink()
    norms = [
        step(tiny_model, each)["grad_norm"] for each in (pickle.loads(pickle.dumps(settings)), AlgorithmSettings())
    ]
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


def test_an_own_loss_sees_rollouts_without_an_advantage_and_has_the_entropys_gradient(tiny_model, tmp_path):
    metrics = step(tiny_model, own_loss(tmp_path, "-tokens.entropy"))
    assert metrics["tokens/trained"] == 9 and metrics["grad_norm"] > 0
    assert metrics["loss"] == pytest.approx(-metrics["entropy"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tokens.logprobs.mean()", "one loss for each token"),
        ("tokens.advantages", "has no gradient"),
        ("tokens.logprobs * (tokens.advantages - tokens.advantages.mean())", "one micro-batch at a time"),
        ("tokens.logprob", "failed: AttributeError"),
    ],
)
def test_a_loss_that_would_train_wrongly_stops_the_step(tiny_model, tmp_path, body, message):
    with pytest.raises(ClawtreeError, match=rf"mine\.py:loss .*{message}"):
        step(tiny_model, own_loss(tmp_path, body))


def test_reading_the_settings_runs_no_loss_of_the_user(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit")
    settings = AlgorithmSettings(loss=f"{tmp_path}/mine.py:loss")
    with pytest.raises(InputError, match="SystemExit"):
        settings.check_traits()
