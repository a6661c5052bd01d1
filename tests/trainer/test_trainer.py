import math

import pytest
import torch

from clawtree.api import ClawtreeError, InputError
from clawtree.core.checkpoints import DataPosition, list_checkpoints, new_checkpoint
from clawtree.trainer.algorithms import grpo
from clawtree.trainer.forest import build_forest
from clawtree.trainer.loss import LossInputs, policy_loss
from clawtree.trainer.model import load_model
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.models import save_model
from tests.support.records import make_call, make_rollout


def pair(version=0, logprob=-7.0):
    """Token 8 earns 1 and token 9 earns 0."""
    return [make_rollout([make_call([5, 6], [token], version, logprob)], score=9.0 - token) for token in (8, 9)]


def make_trainer(model, resume=None, **settings):
    return Trainer(model, AlgorithmSettings(), LearnerSettings(**{"lr": 1e-2} | settings), resume=resume)


def weights(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.model.parameters()])


def test_advantages_use_the_population_deviation():
    scores = [make_rollout(score=score) for score in (1.0, 0.0, 0.0, 0.0)]
    assert grpo.advantages(scores).tolist() == pytest.approx([3**0.5, *[-(3**-0.5)] * 3], abs=1e-4)
    assert grpo.advantages([make_rollout(score=0.1)] * 3).tolist() == [0, 0, 0]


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
    old = torch.tensor([-2.0])
    logprobs = (old + math.log(ratio)).requires_grad_()
    inputs = LossInputs(logprobs, old, old - math.log(importance), None, torch.tensor([float(advantage)]))
    loss, statistics = policy_loss(inputs, AlgorithmSettings())
    loss.backward()
    assert float(logprobs.grad) == pytest.approx(gradient, rel=1e-5)
    assert float(statistics["clip_fraction"]) == (gradient == 0)


def test_a_step_favours_the_better_reply(tiny_model):
    trainer, forest = make_trainer(tiny_model), build_forest(pair())
    before = trainer.policy.logprobs(forest)
    result = trainer.step([pair()])
    change = trainer.policy.logprobs(forest) - before
    assert change[0] > 0 > change[1]
    assert result.fresh_gap == pytest.approx(float((before + 7).abs().mean()))
    assert trainer.step([pair(version=0)]).fresh_gap is None


def test_clipping_acts_from_the_second_minibatch(tiny_model):
    assert make_trainer(tiny_model).step([pair(), pair()]).metrics["clip_fraction"] == 0
    assert make_trainer(tiny_model, minibatches=2).step([pair(), pair()]).metrics["clip_fraction"] == 0.5


def test_a_token_past_the_staleness_bound_is_refused(tiny_model):
    trainer = make_trainer(tiny_model)
    assert [trainer.step([pair()]).metrics["max_staleness"] for _ in range(2)] == [0, 1]
    with pytest.raises(ClawtreeError, match="max_staleness=1"):
        trainer.step([pair()])


def test_a_gradient_that_is_not_finite_changes_nothing(tiny_model):
    trainer = make_trainer(tiny_model)
    before = weights(trainer)
    assert trainer.step([pair(logprob=math.nan)]).metrics["skipped_fraction"] == 1
    assert torch.equal(weights(trainer), before)


def test_a_resumed_trainer_takes_the_same_next_step(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model)
    trainer.step([pair()])
    with new_checkpoint(tmp_path, 1, DataPosition(), keep=1) as checkpoint:
        trainer.save(checkpoint)
    resumed = make_trainer(tiny_model, resume=list_checkpoints(tmp_path)[0])
    for each in (trainer, resumed):
        each.step([pair(version=1)])
    assert resumed.version == 2 and torch.equal(weights(resumed), weights(trainer))


def test_dropout_stays_off_while_layers_recompute(tmp_path):
    trainer = make_trainer(save_model(tmp_path, "phi3", resid_pdrop=0.5), recompute=True)
    forest = build_forest(pair())
    assert torch.equal(trainer.policy.logprobs(forest), trainer.policy.logprobs(forest))
    runs = []
    trainer.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    trainer.step([pair()])
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("granite", {"logits_scaling": 8.0}), ("gemma2", {}), ("lfm2", {"layer_types": ["conv", "full_attention"]})],
)
def test_a_model_that_packing_would_change_is_refused(tmp_path, kind, changes):
    with pytest.raises(InputError, match=r"packed sequences|does not support"):
        load_model(save_model(tmp_path, kind, **changes), "float32", "cpu")
