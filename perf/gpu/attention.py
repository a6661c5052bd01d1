"""The forest's attention kernels on one layer: their error in the test at start, and their speed on a batch."""

import traceback
from collections.abc import Iterator
from functools import partial

import torch

from clawtree.core.errors import require
from clawtree.trainer.attention.kernel_choice import (
    TOLERANCE,
    attend_in_passes,
    candidates,
    kernel_error,
    random_inputs,
)
from clawtree.trainer.attention.kernels import AttentionShape, Kernel, Plain
from clawtree.trainer.forest.executor import BREAK_EVEN_WIDTHS
from clawtree.trainer.forest.forest import Forest, build_forest
from clawtree.trainer.forest.partition import plan_forest
from perf.gpu.workload import MODELS, Workload
from perf.tree.measure import relative_error, seconds
from perf.tree.workload import make_rollouts


def measure(workload: Workload) -> Iterator[dict]:
    config = MODELS[workload.model]
    size = config["head_dim"]
    shape = AttentionShape(
        query_heads=config["num_attention_heads"],
        key_heads=config["num_key_value_heads"],
        key_size=size,
        value_size=size,
        scale=size**-0.5,
        dtype=getattr(torch, workload.dtype),
        device=torch.empty(0, device=workload.device).device,
    )
    forest = build_forest(make_rollouts(workload.scale, 2))
    _, expected = run_forest(Plain, shape, forest, workload)
    failed = []
    for kernel in candidates(shape):
        try:
            figures = measure_kernel(kernel, shape, forest, workload, expected)
        except Exception as error:
            traceback.print_exc()
            figures = {"raised": f"{type(error).__name__}: {error}"[:1000]}
        yield {kernel.__name__: figures}
        if not all(figures.get(name, torch.inf) < TOLERANCE[shape.dtype] for name in ("start_error", "batch_error")):
            failed.append(kernel.__name__)
    require(not failed, f"these kernels are not right here: {', '.join(failed)}")


def measure_kernel(
    kernel: type[Kernel], shape: AttentionShape, forest: Forest, workload: Workload, expected: list[torch.Tensor]
) -> dict:
    errors = []
    start_s = seconds(lambda: errors.append(kernel_error(kernel, shape)))
    run_forest(kernel, shape, forest, workload)
    forest_s, found = run_forest(kernel, shape, forest, workload)
    flops = 12 * shape.query_heads * shape.key_size * int((forest.depths + 1).sum())
    batch_errors = torch.tensor([relative_error(ours, theirs) for ours, theirs in zip(found, expected, strict=True)])
    return {
        "start_error": errors[0],
        "start_s": start_s,
        "batch_error": float(batch_errors.max()),
        "batch_s": forest_s,
        "tflops": flops / forest_s / 1e12,
    }


def run_forest(
    kernel: type[Kernel], shape: AttentionShape, forest: Forest, workload: Workload
) -> tuple[float, list[torch.Tensor]]:
    """Return the seconds forward and backward, and the output with the three gradients."""
    depths = forest.depths.numpy()
    ends = forest.subtree_end.numpy()
    (plan,) = plan_forest(
        depths, ends, 1, workload.pass_tokens, BREAK_EVEN_WIDTHS * MODELS[workload.model]["hidden_size"]
    )
    inputs = [tensor.requires_grad_() for tensor in random_inputs(shape, len(depths), len(depths))]
    grad = inputs[0].detach().flip(2)
    attend = partial(attend_in_passes, kernel, shape, depths, ends, plan, None, inputs, grad)
    results = []
    taken = seconds(lambda: results.append(attend()))
    return taken, [tensor.float() for tensor in [*results, *(each.grad for each in inputs)]]
