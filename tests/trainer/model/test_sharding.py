"""FSDP2 on real ranks, which reshard after every forward run."""

from itertools import cycle

import pytest
import torch
from transformers import AutoModelForCausalLM

from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.forest.partition import plan_forest
from clawtree.trainer.forest.passes import traverse
from clawtree.trainer.model.policy import Placement
from tests.support.models import ARCHITECTURES, FAMILIES, save_model
from tests.support.objective import gradient_error
from tests.support.ranks import running_ranks
from tests.support.records import make_call, make_rollout
from tests.support.training import loading_bytes, train_step

DEEP = [make_rollout([make_call([2, *range(10, 40)], range(50, 59), logprob=-6)], score=1)]
WIDE = [make_rollout([make_call([3], [60 + n, *range(70, 78)], logprob=-6)], score=n / 9) for n in range(5)]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_two(request, tmp_path_factory):
    if request.param == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with running_ranks(tmp_path_factory.mktemp("ranks"), 2, request.param) as call:
        yield call


def test_the_two_trees_need_different_schedules():
    def schedule(rollouts):
        forest = build_forest(rollouts)
        (plan,) = plan_forest(forest.depths.numpy(), forest.subtree_end.numpy(), 1, 4, break_even=200)
        return "".join("BF"[forward] for _, forward in traverse(plan))

    assert schedule(DEEP) == "F" * 10 + "B" * 10 and "BF" in schedule(WIDE)


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_5_text"])
def test_with_deep_passes_on_the_host(on_two, models, kind):
    assert max(on_two(gradient_error, models(kind), 0, "ppo", recompute=True, pass_tokens=7, resident_tokens=7)) < 1e-4


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(("kind", "name"), [("llama", "grpo"), ("qwen3", "ppo"), ("qwen3_moe", "ppo")])
def test_a_deep_tree_on_one_rank_and_a_wide_one_on_the_other(on_two, models, kind, name, lora):
    options = {"groups": [DEEP + WIDE], "pass_tokens": 4, "recompute": lora != (kind == "llama")}
    assert max(on_two(gradient_error, models(kind), 0, name, lora, **options)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), list(zip(ARCHITECTURES, cycle(["gspo", "ppo", "grpo"]))))
def test_random_batches(on_two, models, kind, name):
    assert max(on_two(gradient_error, models(kind), kind, name, pass_tokens=20, first=False)) < 1e-4


@pytest.mark.long
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("kind", ["qwen3_5_text", *FAMILIES])
def test_each_further_family(on_two, tmp_path, kind, lora):
    folder = save_model(tmp_path, kind, **(ARCHITECTURES | FAMILIES)[kind])
    assert max(on_two(gradient_error, folder, kind, "ppo", lora, pass_tokens=10, recompute=True)) < 1e-4


def test_with_a_sharded_teacher_of_another_family(on_two, models):
    algorithm = {"teacher": str(models("qwen3_moe")), "entropy_bonus": 0.5}
    assert max(on_two(gradient_error, models("llama"), 0, algorithm=algorithm, pass_tokens=7)) < 1e-4


def test_a_rank_with_nothing_to_do(on_two, models):
    assert max(on_two(gradient_error, models("qwen3_moe"), 0, "ppo", groups=[DEEP])) < 1e-4


@pytest.mark.parametrize("lora", [False, True])
def test_in_bfloat16_it_is_close(on_two, models, lora):
    assert max(on_two(gradient_error, models("qwen3"), 0, "ppo", lora, first=True, dtype="bfloat16")) < 0.06


def distance(first, second, start):
    def moved(weights):
        return torch.cat([(weights[name] - weight.detach()).flatten() for name, weight in start.named_parameters()])

    return float((moved(first) - moved(second)).norm() / moved(second).norm())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "learner"),
    [("llama", {"offload_optimizer": True}), ("qwen3_moe", {}), ("qwen3", {"lora_rank": 1}), ("qwen3_5_text", {})],
)
def test_checkpoints_move_between_one_rank_and_two(on_two, models, tmp_path, kind, learner):
    model, start = models(kind), AutoModelForCausalLM.from_pretrained(models(kind))
    for step in (1, 2, 3):
        expected_metrics, expected = train_step(model, tmp_path / "one", step, **learner)
        arguments = model, tmp_path / "mixed", step
        metrics, weights = (
            train_step(*arguments, **learner) if step == 2 else on_two(train_step, *arguments, **learner)[1]
        )
        assert distance(weights, expected, start) < 5e-3
        for name in ("loss", "value_loss", "grad_norm", "critic_grad_norm"):
            assert metrics[name] == pytest.approx(expected_metrics[name], rel=2e-3)
    assert len(list(tmp_path.glob("mixed/3/optimizer-*.safetensors"))) == 2
    if "lora_rank" not in learner:
        saved = AutoModelForCausalLM.from_pretrained(tmp_path / "mixed/3/model")
        assert all(torch.equal(weight, weights[name]) for name, weight in saved.named_parameters())


@pytest.mark.long
def test_no_rank_builds_the_whole_model(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 16}
    model = save_model(tmp_path / "model", dtype=torch.bfloat16, **sizes)
    mapped = (model / "model.safetensors").stat().st_size  # The profiler counts the file, which is only mapped.
    whole = loading_bytes(model, Placement()) - mapped
    with running_ranks(tmp_path, 4) as on_four:
        assert max(on_four(loading_bytes, model)) - mapped < 0.6 * whole
