import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.settings import AlgorithmSettings, LearnerSettings
from clawtree.trainer.trainer import Trainer
from clawtree.trainer.update import Statistics, sft_gradient
from tests.support.models import ARCHITECTURES, plain_logprobs, save_model
from tests.support.records import random_groups


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
def test_the_gradient_is_that_of_plain_cross_entropy_on_the_replies(tmp_path, kind):
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, kind, **ARCHITECTURES[kind]))
    conversations = [rollout for group in random_groups(random.Random(1)) for rollout in group]
    calls = [(rollout.tokens(n), len(call.reply)) for rollout in conversations for n, call in enumerate(rollout.calls)]
    loss = -torch.cat([plain_logprobs(model, *call) for call in calls]).mean()
    loss.backward()

    trainer = Trainer(tmp_path, AlgorithmSettings(), LearnerSettings(pass_tokens=16))
    statistics = Statistics()
    sft_gradient(trainer.policy, build_forest(conversations), statistics)
    assert statistics.means()["loss"] == pytest.approx(loss.item(), 1e-5)
    ours = dict(trainer.policy.network.model.named_parameters())
    for name, weight in model.named_parameters():
        torch.testing.assert_close(ours[name].grad, weight.grad, rtol=1e-3, atol=1e-5)


def test_a_step_moves_by_the_rate_that_it_is_given(tiny_model):
    trainer = Trainer(tiny_model, AlgorithmSettings(), LearnerSettings())
    conversations = random_groups(random.Random(1))[0]
    before = {name: weight.clone() for name, weight in trainer.weights()}
    first = trainer.sft_step(conversations, 1e-3)
    assert max((weight - before[name]).abs().max() for name, weight in trainer.weights()) == pytest.approx(1e-3, 0.01)
    assert trainer.sft_step(conversations, 1e-3)["loss"] < first["loss"]
