"""Every kernel, over several passes, against one dense masked attention, and the choice among them at start."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import create_mask

from clawtree.core.errors import InputError
from clawtree.trainer.attention import flex, kernel_choice, tree_attention
from clawtree.trainer.attention.flex import Flex
from clawtree.trainer.attention.kernel_choice import TOLERANCE, candidates, first_correct, forest_error, kernel_error
from clawtree.trainer.attention.kernels import AttentionShape, CpuFlash, Plain, VarlenFlash
from clawtree.trainer.forest.partition import plan_forest
from clawtree.trainer.model.policy import Placement, PolicyModel
from clawtree.trainer.settings import LearnerSettings
from tests.support import cuda_kernels
from tests.support.cuda_kernels import flash_on_the_cpu, flex_on_the_cpu
from tests.support.models import save_model
from tests.support.objective import gradient_error
from tests.support.records import random_forest

FLEX_TILE = {"queries": 128, "keys": 256, "block": 32}


def shape_on(device="cpu", dtype=torch.float32, size=16):
    return AttentionShape(4, 2, size, size, 0.3, dtype, torch.empty(0, device=device).device)


def random_plan(seed, stretch=1):
    forest = random_forest(random.Random(seed), stretch)
    depths, ends = forest.depths.numpy(), forest.subtree_end.numpy()
    return depths, ends, plan_forest(depths, ends, 1, 15 * stretch, break_even=1)[0]


@pytest.fixture(autouse=True)
def no_remembered_choice():
    kernel_choice._choose_kernel.cache_clear()
    yield
    kernel_choice._choose_kernel.cache_clear()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("window", [None, 2, 9])
@pytest.mark.parametrize("kernel", [CpuFlash, Plain, VarlenFlash])
def test_on_the_cpu(monkeypatch, kernel, window, seed):
    monkeypatch.setattr(tree_attention, "BLOCK_TOKENS", 4)
    with flash_on_the_cpu():
        assert forest_error(kernel, shape_on(), *random_plan(seed), window) < 1e-5


@pytest.mark.parametrize(("kernel", "window"), [(Plain, None), (Plain, 9), (Flex, 9)])
def test_with_capped_scores(kernel, window):
    with flex_on_the_cpu(queries=8, keys=12, block=4):
        assert forest_error(kernel, replace(shape_on(), cap=0.7), *random_plan(0), window) < 1e-5


def test_flex_is_right_and_compiles_once_in_each_direction_for_passes_of_any_size():
    with flex_on_the_cpu(queries=8, keys=12, block=4) as graphs:
        for seed, window in enumerate([None, 2, 9, None]):
            assert forest_error(Flex, shape_on(), *random_plan(seed), window) < 1e-5
    assert len(graphs) == 2


@pytest.mark.parametrize("window", [None, 7, 40])
@pytest.mark.parametrize("seed", range(4))
def test_flex_lists_every_block_that_is_seen_and_as_full_only_those_seen_whole(monkeypatch, seed, window):
    """The compiled kernel goes by these lists, which PyTorch's reference operators do not read."""
    for name, size in {"TILE_QUERIES": 64, "TILE_KEYS": 96, "BLOCK": 4}.items():
        monkeypatch.setattr(flex, name, size)
    depths, ends, _ = random_plan(seed, stretch=5)
    sources = np.array_split(np.arange(len(depths)), 2)
    tiles = list(flex.plan_flex_tiles(sources, depths, ends, window, torch.device("cpu")))
    assert tiles

    def listed(counts, indices):
        return torch.zeros(indices.shape, dtype=torch.bool).scatter(
            3, indices.long(), torch.arange(indices.shape[3]) < counts[..., None]
        )[0, 0]

    for _, kernel in tiles:
        mask = kernel.mask
        blocks = create_mask(mask.mask_mod, 1, 1, 64, 96, "cpu").view(16, 4, 24, 4)
        partial = listed(mask.kv_num_blocks, mask.kv_indices)
        full = listed(mask.full_kv_num_blocks, mask.full_kv_indices)
        assert torch.equal(full, blocks.all((1, 3)))
        needed = blocks.any((1, 3)) & ~full
        assert not (needed & ~partial).any() and not (partial & full).any()
        assert window or torch.equal(partial, needed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "bound"), [pytest.param("float32", 1e-4, marks=pytest.mark.long), ("bfloat16", 0.06)]
)
def test_a_model_trains_on_flex_with_the_graphs_that_were_tested_at_start(models, monkeypatch, dtype, bound):
    monkeypatch.setattr(kernel_choice, "candidates", lambda shape: [Flex])
    options = {"placement": Placement(dtype=dtype), "first": True, "pass_tokens": 10}
    with flex_on_the_cpu(**FLEX_TILE) as graphs:
        PolicyModel(models("qwen3"), "policy", LearnerSettings(), options["placement"])
        at_start = len(graphs)
        for recompute in (False, True):
            assert gradient_error(models("qwen3"), 0, "ppo", recompute=recompute, **options) < bound
    assert len(graphs) == at_start == 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("window", [None, 300])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 5e-5), (torch.bfloat16, 0.04)])
def test_with_runs_longer_than_a_kernels_blocks(device, dtype, bound, window):
    shape = shape_on(device, dtype, size=64)
    for kernel in candidates(shape):
        assert forest_error(kernel, shape, *random_plan(1, stretch=20), window) < bound, kernel


@pytest.mark.gpu
def test_the_fastest_kernel_passes_its_test_on_cuda():
    shape = shape_on("cuda", torch.bfloat16, size=128)
    assert kernel_choice.choose_kernels([shape]) == {shape: candidates(shape)[0]}


def test_the_flash_operators_take_these_arguments_and_give_these_shapes():
    """By PyTorch's own shape functions for CUDA."""
    shape = shape_on("meta", torch.bfloat16, size=128)
    depths, ends, plan = random_plan(0)
    inputs = [tensor.requires_grad_() for tensor in kernel_choice.random_inputs(shape, len(depths), len(depths))]
    rows = plan[0].rows
    tiles = tree_attention.TreeAttention(depths, ends, rows, [], False, {})._plan(VarlenFlash, shape, None)
    for tile, kernel in tiles:
        query = inputs[0].detach()[:, :, : len(rows)][:, :, tile.queries]
        key, value = (tensor.detach()[:, :, : len(rows)][:, :, tile.keys] for tensor in inputs[1:])
        output, lse = kernel.forward(tile, shape.scale, query, key, value)
        assert (output.shape, lse.shape, lse.dtype) == (query.shape, query.shape[:3], torch.float32)
        grads = kernel.backward(tile, shape.scale, output, query, key, value, output, lse)
        assert [grad.shape for grad in grads] == [query.shape, key.shape, value.shape]


def with_lse_in_base_two(*arguments, **options):
    output, lse, *rest = cuda_kernels._forward(*arguments, **options)
    return output, lse / np.log(2), *rest


def with_a_lone_querys_heads_swapped(query, *arguments, **options):
    output, lse, *rest = cuda_kernels._forward(query, *arguments, **options)
    return output, lse.flip(0) if len(query) == 1 else lse, *rest


def with_nan_key_gradients(*arguments, **options):
    query_grad, key_grad, value_grad = cuda_kernels._backward(*arguments, **options)
    return query_grad, key_grad * torch.nan, value_grad


def with_another_signature(query, key, value): ...


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_right_kernel_is_taken_in_silence(caplog, dtype):
    state = torch.get_rng_state()
    with flash_on_the_cpu():
        assert first_correct([VarlenFlash, Plain], shape_on(dtype=dtype), kernel_error) is VarlenFlash
    assert not caplog.records and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "change",
    [
        {"forward": with_lse_in_base_two},
        {"forward": with_a_lone_querys_heads_swapped},
        {"backward": with_nan_key_gradients},
        {"backward": with_another_signature},
    ],
)
def test_a_changed_operator_is_passed_over_with_a_warning(caplog, change):
    with flash_on_the_cpu(**change):
        assert first_correct([VarlenFlash, Plain], shape_on(dtype=torch.bfloat16), kernel_error) is Plain
    assert "slower kernel Plain, since VarlenFlash" in caplog.text


def test_with_no_right_kernel_the_learner_does_not_start(models, monkeypatch):
    """PyTorch has no FlashAttention operator for a CPU."""
    monkeypatch.setattr(kernel_choice, "candidates", lambda shape: [VarlenFlash])
    with pytest.raises(InputError, match=r"no attention kernel .*VarlenFlash raised NotImplementedError.*install"):
        PolicyModel(models("llama"), "policy", LearnerSettings(), Placement())


def test_values_of_another_size_than_the_keys_take_plain_products(tmp_path):
    latent = {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 4, "kv_lora_rank": 8, "q_lora_rank": 8}
    folder = save_model(tmp_path, "deepseek_v3", num_key_value_heads=4, **latent)
    assert list(PolicyModel(folder, "policy", LearnerSettings(), Placement()).kernels.values()) == [Plain]
    assert gradient_error(folder, 0) < 1e-4
