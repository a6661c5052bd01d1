import random

import pytest
import torch

from clawtree.core.errors import InputError
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from tests.support.objective import gradient_error
from tests.support.records import make_call, make_rollout, random_groups


@pytest.mark.parametrize(("name", "teacher"), [("distil", "qwen3"), ("grpo", "qwen3_5_text"), ("ppo", "qwen3_moe")])
def test_the_gradient_is_that_of_a_teacher_that_reads_each_call(models, name, teacher):
    algorithm = {"teacher": str(models(teacher)), "teacher_weight": 0.7}
    assert gradient_error(models("llama"), name, name, lora=name == "grpo", algorithm=algorithm) < 1e-4


def test_a_model_has_nothing_to_teach_itself_at_any_temperature(tiny_model):
    settings = AlgorithmSettings("distil", teacher=str(tiny_model), max_staleness=9)
    metrics = (
        Trainer(tiny_model, settings, LearnerSettings(), temperature=0.6).step(random_groups(random.Random(0))).metrics
    )
    assert abs(metrics["kl_teacher"]) < 1e-6 and metrics["grad_norm"] < 1e-4


def test_the_policy_moves_towards_the_teacher_whatever_the_scores(models):
    settings = AlgorithmSettings("distil", teacher=str(models("qwen3")), group_size=1)
    trainer = Trainer(models("llama"), settings, LearnerSettings(lr=1e-4))
    group = [make_rollout([make_call([5, 6], [token], logprob=-7)], score=0.0) for token in range(8, 28)]
    forest = build_forest(group)

    def distance():
        return torch.dist(trainer.logprobs(forest), trainer.teacher.evaluate(forest)[:, 0])

    before = distance()
    assert not settings.has_zero_variance(group)
    trainer.step([group])
    assert distance() < before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"name": "distil"}, "needs algorithm.teacher"), ({"teacher": "any", "replace_flat": 1}, "has no use")],
)
def test_settings_that_do_not_suit_it_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        AlgorithmSettings(**options)
