import random

import pytest
import torch
from torch.profiler import profile
from transformers import AutoModelForCausalLM

from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.passes import PassBudget
from clawtree.trainer.model.head import LogprobHead
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.settings import LearnerSettings
from tests.support.models import plain_logprobs
from tests.support.objective import relative_error
from tests.support.records import make_call, make_rollout, random_groups


def recorded(*values):
    return [bytes([value]) for value in values]


def test_a_shared_row_replays_the_first_call_that_sampled_from_it_or_else_the_first_that_holds_it():
    rollouts = [
        [make_call([1, 2, 3, 4], [5], experts=recorded(10, 11, 12, 13))],
        [
            make_call([1, 2], [3, 4], experts=recorded(20, 21, 22)),
            make_call([6], [7], parent=0, shared=4, experts=recorded(23, 24)),
        ],
        [make_call([1, 2], [8], experts=recorded(30, 31))],
        [make_call([9, 9], [9], experts=recorded(41))],
    ]
    forest = build_forest([make_rollout(calls) for calls in rollouts])
    assert forest.tokens.tolist() == [1, 2, 3, 4, 6, 9, 9]
    assert forest.routing.known.tolist() == [True] * 5 + [False, True]
    assert forest.routing.choices[forest.routing.known, 0].tolist() == [10, 21, 22, 13, 24, 41]


def test_a_call_that_is_not_trained_hands_its_choices_on():
    calls = [
        make_call([1, 2, 3], [], experts=recorded(10, 11)),
        make_call([4], [5], parent=0, shared=3, experts=recorded(22, 23)),
    ]
    assert build_forest([make_rollout(calls)]).routing.choices[:, 0].tolist() == [10, 11, 22, 23]


def experts_for(prefix):
    """Two of five for each of two layers, unlike the router's own."""
    draws = random.Random(str(list(prefix)))
    return [*draws.sample(range(5), 2), *draws.sample(range(5), 2)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("recompute", [False, True])
def test_replay_gives_the_gradient_of_a_model_that_is_forced_to_those_experts(models, recompute, device):
    rollouts = [rollout for group in random_groups(random.Random(3)) for rollout in group]
    plain, forced = AutoModelForCausalLM.from_pretrained(models("qwen3_moe"), experts_implementation="eager"), []
    for index, layer in enumerate(plain.model.layers):

        def force(router, inputs, output, index=index):
            chosen = torch.tensor(forced)[:, 2 * index : 2 * index + 2]
            return output[0], output[0].gather(1, chosen).softmax(-1), chosen

        layer.mlp.gate.register_forward_hook(force)
    for rollout in rollouts:
        for index, call in enumerate(rollout.calls):
            tokens = rollout.tokens(index)
            forced[:] = [experts_for(tokens[: n + 1]) for n in range(len(tokens))]
            call.experts = list(map(bytes, forced[max(call.shared - 1, 0) : -1]))
            plain_logprobs(plain, tokens, len(call.reply)).sum().backward()

    for replay in (True, False):
        network = PolicyModel(models("qwen3_moe"), "policy", LearnerSettings(recompute=recompute), Placement(device))
        ForestExecutor(network, LogprobHead(1.0), PassBudget(8), replay).backward(
            build_forest(rollouts), lambda _, out: out[:, 0].sum()
        )
        assert relative_error(network, plain) < 1e-4 if replay else relative_error(network, plain) > 0.1


def test_experts_run_grouped_and_in_the_precision_of_the_computation(models):
    network = PolicyModel(models("qwen3_moe"), "policy", LearnerSettings(recompute=False), Placement(dtype="bfloat16"))
    with profile(record_shapes=True) as profiler:
        ForestExecutor(network, LogprobHead(1.0), PassBudget(4096)).backward(
            build_forest([make_rollout([make_call([1], [2])])]), lambda _, out: out.sum()
        )
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "aten::_grouped_mm"]
    assert len(events) == 2 * 2 * 3 and {event.dtypes()[1] for event in events} == {"c10::BFloat16"}
    assert network.model.model.layers[0].mlp.experts.down_proj.grad.dtype == torch.float32
