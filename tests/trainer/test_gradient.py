"""The forest is only a layout: its gradient is that of the plain objective, computed one call at a time."""

import pytest

from clawtree.trainer.model.policy import Placement
from tests.support.models import ARCHITECTURES
from tests.support.objective import gradient_error

ALGORITHMS = ["grpo", "gspo", "ppo"]


@pytest.mark.parametrize("lora", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_on_each_architecture(models, kind, name, lora):
    assert gradient_error(models(kind), f"{kind}{name}{lora}", name, lora) < 1e-4


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("pass_tokens", [pytest.param(1, marks=pytest.mark.slow), 3, 10, 30, 4096])
@pytest.mark.parametrize(("kind", "name"), [("llama", "ppo"), ("qwen3", "grpo")])
def test_at_each_chunk_size(models, kind, name, pass_tokens, recompute):
    assert gradient_error(models(kind), 1, name, pass_tokens=pass_tokens, recompute=recompute) < 1e-4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("kind", "lora", "resident"), [("qwen3", False, 0), ("qwen3_moe", True, 8)])
def test_with_open_passes_on_the_host(models, kind, lora, resident, device):
    options = {"recompute": True, "pass_tokens": 5, "resident_tokens": resident, "placement": Placement(device)}
    assert gradient_error(models(kind), 2, "ppo", lora, **options) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_on_more_batches(models, kind, seed):
    assert gradient_error(models(kind), seed, ALGORITHMS[seed % 3], lora=seed == 1) < 1e-4


@pytest.mark.parametrize(("kind", "lora"), [("qwen3", False), ("qwen3", True), ("qwen3_5_text", False)])
def test_in_bfloat16_it_is_close(models, kind, lora):
    assert 1e-4 < gradient_error(models(kind), 0, "ppo", lora, placement=Placement(dtype="bfloat16"), first=True) < 0.06


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-4), ("bfloat16", 0.06)])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_on_cuda(models, kind, lora, dtype, bound):
    placement = Placement("cuda", dtype)
    error = gradient_error(models(kind), 0, "ppo", lora, placement=placement, first=True, pass_tokens=10)
    assert error < (0.3 if (kind, dtype) == ("qwen3_moe", "bfloat16") else bound)  # Rounding flips some routes.
