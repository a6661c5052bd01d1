"""Choosing the forest's attention kernel at start, by testing each candidate against one dense, masked attention.

Private operators change between PyTorch's releases, and a changed layout would give a wrong gradient in silence.
"""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from clawtree.core.errors import InputError
from clawtree.trainer.attention.flex import MIN_HEAD_SIZE, Flex
from clawtree.trainer.attention.kernels import AttentionShape, CpuFlash, Kernel, Plain, VarlenFlash
from clawtree.trainer.attention.scores import Scores, dense_attention
from clawtree.trainer.attention.tree_attention import TreeAttention
from clawtree.trainer.forest.passes import Pass, traverse
from clawtree.trainer.model.loading import hidden_states

log = logging.getLogger(__name__)
T = TypeVar("T")

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""The largest relative error of any one token. Rounding to bfloat16 causes about 0.01."""
_TRUNK = 150
_BRANCHES = (140, 30, 1)


def attention_shapes(model: Any) -> dict[int, AttentionShape]:
    """Run the model on one token, and return the shape that each of its layers attends with."""
    shapes = {}

    def record(layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
        shapes[layer] = AttentionShape.of(query, value, scores)
        return without_attention(layer, query, key, value, scores)

    token = torch.zeros(1, dtype=torch.long)
    hidden_states(model, token, token[None], record)
    return shapes


def without_attention(layer: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores) -> Tensor:
    """Stand in for a layer's attention, in a run that only looks at the model's shapes."""
    return value.new_zeros(*query.shape[:3], value.shape[3])


def choose_kernels(shapes: Iterable[AttentionShape]) -> dict[AttentionShape, type[Kernel]]:
    """Return the fastest correct kernel for each shape."""
    return {shape: _choose_kernel(shape) for shape in shapes}


@functools.cache
def _choose_kernel(shape: AttentionShape) -> type[Kernel]:
    return first_correct(candidates(shape), shape, kernel_error)


def candidates(shape: AttentionShape) -> list[type[Kernel]]:
    """Return the kernels that can serve a shape, fastest first."""
    if shape.fits_cuda_flash:
        general: type[Kernel] = Flex if shape.key_size >= MIN_HEAD_SIZE else Plain
        return [general, Plain] if shape.cap else [VarlenFlash, general]
    if shape.device.type == "cpu" and shape.key_size == shape.value_size and not shape.cap:
        return [CpuFlash]
    return [Plain]


def first_correct(
    kernels: Sequence[type[T]], shape: AttentionShape, error_of: Callable[[type[T], AttentionShape], float]
) -> type[T]:
    """Return the first kernel that runs, and whose error is within the tolerance."""
    failures: list[str] = []
    for kernel in kernels:
        try:
            error = error_of(kernel, shape)
        except torch.OutOfMemoryError:
            raise
        except Exception as raised:
            reason = str(raised).strip().partition("\n")[0]
            failures.append(f"{kernel.__name__} raised {type(raised).__name__}: {reason}")
            continue
        if error < TOLERANCE[shape.dtype]:
            if failures:
                log.warning("Attention runs on the slower kernel %s, since %s", kernel.__name__, "; ".join(failures))
            log.debug("Attention of %s runs on %s, with a relative error of %.2g", shape, kernel.__name__, error)
            return kernel
        failures.append(f"{kernel.__name__} has a relative error of {error:.2g}")
    raise InputError(
        f"no attention kernel of PyTorch {torch.__version__} is right on {shape.device} ({'; '.join(failures)}); "
        "install the version of torch that constraints.txt names"
    )


def kernel_error(kernel: type[Kernel], shape: AttentionShape) -> float:
    """Return a kernel's error on a small tree in three passes, which has causal, rectangular and one-row tiles."""
    depths = np.concatenate([np.arange(_TRUNK), *(_TRUNK + np.arange(length) for length in _BRANCHES)])
    branch_ends = np.repeat(_TRUNK + np.cumsum(_BRANCHES), _BRANCHES)
    ends = np.concatenate([np.full(_TRUNK, len(depths)), branch_ends])
    upper, middle, last = np.split(np.arange(len(depths)), [_TRUNK - 10, -1])
    plan = [Pass(upper, children=[Pass(middle, children=[Pass(last)])])]
    return forest_error(kernel, shape, depths, ends, plan)


@torch.enable_grad()
def forest_error(
    kernel: type[Kernel],
    shape: AttentionShape,
    depths: np.ndarray,
    ends: np.ndarray,
    plan: Sequence[Pass],
    window: int | None = None,
) -> float:
    """Return a kernel's worst error in the output and the three gradients, on random inputs."""
    query, key, value = (tensor.requires_grad_() for tensor in random_inputs(shape, len(depths), len(depths)))
    grad = torch.randn(*query.shape[:3], shape.value_size, generator=torch.Generator().manual_seed(1)).to(value)
    output = attend_in_passes(kernel, shape, depths, ends, plan, window, [query, key, value], grad)

    rows = np.arange(len(depths))
    seen = (rows <= rows[:, None]) & (rows[:, None] < ends) & (depths[:, None] - depths < (window or len(rows)))
    mask = torch.from_numpy(seen).to(shape.device)
    dense = [tensor.detach().float().requires_grad_() for tensor in (query, key, value)]
    expected = dense_attention(dense[0], dense[1], dense[2], mask, Scores(shape.scale, cap=shape.cap))
    expected_grads = torch.autograd.grad(expected, dense, grad.float())
    return worst_error([output, query.grad, key.grad, value.grad], [expected, *expected_grads])


def attend_in_passes(
    kernel: type[Kernel],
    shape: AttentionShape,
    depths: np.ndarray,
    ends: np.ndarray,
    plan: Sequence[Pass],
    window: int | None,
    inputs: Sequence[Tensor],
    grad: Tensor,
) -> Tensor:
    """Run one layer's attention over a forest, forward and backward. The query, key and value get their `.grad`."""
    output = torch.empty_like(grad)
    above: list[TreeAttention] = []
    results: list[Tensor] = []
    for current, forward in traverse(plan):
        rows = torch.from_numpy(current.rows).to(shape.device)
        if forward:
            above.append(TreeAttention(depths, ends, current.rows, above, bool(current.children), {shape: kernel}))
            query, key, value = (tensor[:, :, rows] for tensor in inputs)
            results.append(above[-1](0, query, key, value, Scores(shape.scale, window, shape.cap)))
            output[:, :, rows] = results[-1].detach()
        else:
            above.pop()
            results.pop().backward(grad[:, :, rows])
    return output


def random_inputs(shape: AttentionShape, queries: int, keys: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return a query, key and value.

    The heads differ in sharpness, so that a log-sum-exp in the wrong place shows.
    """
    generator = torch.Generator().manual_seed(0)

    def normal(heads: int, tokens: int, size: int) -> Tensor:
        return torch.randn(1, heads, tokens, size, generator=generator).to(shape.device, shape.dtype)

    sharpness = torch.linspace(0.5, 2.5, shape.query_heads)[:, None, None] / (shape.scale * shape.key_size**0.5)
    query = normal(shape.query_heads, queries, shape.key_size) * sharpness.to(shape.device, shape.dtype)
    return query, normal(shape.key_heads, keys, shape.key_size), normal(shape.key_heads, keys, shape.value_size)


@torch.no_grad()
def worst_error(found: Sequence[Any], expected: Sequence[Tensor]) -> float:
    """Return the largest error of any token, relative to its own norm or to the tokens' mean norm.

    NaN counts as infinite.
    """
    errors = []
    for ours, theirs in zip(found, expected, strict=True):
        norms = theirs.transpose(0, 2).flatten(1).norm(dim=1)
        differences = (ours - theirs).transpose(0, 2).flatten(1).norm(dim=1)
        errors.append((differences / norms.clamp(min=norms.mean())).max())
    return float(torch.stack(errors).nan_to_num(torch.inf, torch.inf).max())
