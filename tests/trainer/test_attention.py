"""Every kernel, over several passes, against one dense masked attention."""

import random
from itertools import pairwise

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from clawtree.trainer import tree_attention
from clawtree.trainer.kernels import CpuFlash, Plain, VarlenFlash
from clawtree.trainer.partition import plan_forest
from clawtree.trainer.passes import traverse
from clawtree.trainer.tiles import Tile
from tests.support.records import random_forest

SCALE = 0.3


def attention_error(seed, window, device="cpu", dtype=torch.float32, stretch=1):
    torch.manual_seed(seed)
    forest = random_forest(random.Random(seed), stretch)
    depths, ends, index = forest.depths, forest.subtree_end, torch.arange(len(forest.tokens))
    *inputs, grad = (torch.randn(1, len(index), heads, 16).transpose(1, 2).to(device, dtype) for heads in (4, 2, 2, 4))
    mask = (index <= index[:, None]) & (index[:, None] < ends) & (depths[:, None] - depths < (window or len(index)))
    dense = [tensor.float().clone().requires_grad_() for tensor in inputs]
    expected = scaled_dot_product_attention(*dense, mask.to(device), scale=SCALE, enable_gqa=True)
    expected.backward(grad.float())

    inputs, found, stack = [tensor.requires_grad_() for tensor in inputs], torch.empty_like(expected), []
    (plan,) = plan_forest(depths.numpy(), ends.numpy(), 1, 15 * stretch, parity=1)
    for current, forward in traverse(plan):
        if forward:
            attend = tree_attention.TreeAttention(forest, current.rows, [a for a, _ in stack], bool(current.children))
            stack.append((attend, attend(0, *(tensor[:, :, current.rows] for tensor in inputs), SCALE, window)))
            found[:, :, current.rows] = stack[-1][1].detach().float()
        else:
            stack.pop()[1].backward(grad[:, :, current.rows])
    pairs = [
        (found, expected.detach()),
        *((ours.grad, theirs.grad) for ours, theirs in zip(inputs, dense, strict=True)),
    ]
    return max(float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs)


@pytest.fixture(scope="module")
def flash_on_the_cpu():
    """Stands in for CUDA's variable-length kernel, beneath PyTorch's own wrapper, in that kernel's layout."""

    def sequences(queries, keys, bounds_q, bounds_k, longest_q, longest_k, causal):
        assert bounds_q.dtype == bounds_k.dtype == torch.int32
        assert all(tensor.is_contiguous() for tensor in [*queries, *keys])
        assert (longest_q, longest_k) == (bounds_q.diff().max(), bounds_k.diff().max())
        for (a, b), (c, d) in zip(pairwise(bounds_q.tolist()), pairwise(bounds_k.tolist()), strict=True):
            assert not causal or b - a == d - c
            parts = [*(tensor[a:b] for tensor in queries), *(tensor[c:d] for tensor in keys)]
            tile = Tile(slice(a, b), 0, slice(c, d), (0, b - a) if causal else ())
            yield tile, [part.transpose(0, 1)[None] for part in parts]

    def joined(results):
        return [torch.cat(parts, dim=2)[0].transpose(0, 1).contiguous() for parts in zip(*results, strict=True)]

    def forward(q, k, v, bounds_q, bounds_k, longest_q, longest_k, dropout, causal, debug, scale, **options):
        assert (options["window_size_left"], options["window_size_right"]) == (-1, 0 if causal else -1)
        parts = sequences([q], [k, v], bounds_q, bounds_k, longest_q, longest_k, causal)
        output, lse = joined(Plain().forward(tile, scale, *tensors) for tile, tensors in parts)
        return output, lse.T.contiguous(), *(torch.empty(0) for _ in range(3))

    def backward(grad, q, k, v, out, lse, bounds_q, bounds_k, longest_q, longest_k, dropout, causal, *_, scale, **__):
        assert lse.is_contiguous() and lse.shape == (q.shape[1], len(q))
        parts = sequences([grad, q, out, lse.T.contiguous()], [k, v], bounds_q, bounds_k, longest_q, longest_k, causal)
        return tuple(joined(Plain().backward(tile, scale, g, q, k, v, o, s) for tile, (g, q, o, s, k, v) in parts))

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("window", [None, 2, 9])
@pytest.mark.parametrize("kernel", [CpuFlash, Plain, VarlenFlash])
def test_on_the_cpu(flash_on_the_cpu, monkeypatch, kernel, window, seed):
    monkeypatch.setattr(tree_attention, "best_kernel", lambda *_: kernel())
    monkeypatch.setattr(tree_attention, "BLOCK_TOKENS", 4)
    assert attention_error(seed, window) < 1e-5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("window", [None, 300])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_with_runs_longer_than_a_kernels_blocks(device, dtype, bound, window):
    assert attention_error(1, window, device, dtype, stretch=20) < bound
