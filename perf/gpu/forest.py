"""The forest against one chain per rollout, and its model FLOP utilisation (MFU)."""

from collections.abc import Iterator

import torch

from clawtree.core.errors import require
from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.settings import LearnerSettings
from perf.gpu.workload import Workload
from perf.tree.measure import forest_against_chains, seconds, warmed_up
from perf.tree.workload import forest_flops, make_rollouts

MAX_GRADIENT_ERROR = {"float32": 1e-4, "bfloat16": 0.1}
PRODUCTS = 10


def measure(workload: Workload) -> Iterator[dict]:
    peak = matmul_rate(workload)
    yield {"matmul_tflops": peak / 1e12}
    rollouts = make_rollouts(workload.scale, workload.rollouts_per_task)
    placement = Placement(workload.device, workload.dtype)
    layouts = warmed_up(workload.folder, placement, LearnerSettings(pass_tokens=workload.pass_tokens), rollouts[:2])
    yield {"kernel": ",".join(kernel.__name__ for kernel in layouts.network.kernels.values())}
    figures = forest_against_chains(layouts, rollouts)
    forest = build_forest(rollouts)
    rate = forest_flops(layouts.network.model.config, forest, recomputed=False) / figures["forest_s"]
    yield figures | {
        "tokens": len(forest.tokens),
        "tokens_per_s": len(forest.tokens) / figures["forest_s"],
        "model_tflops": rate / 1e12,
        "mfu": rate / peak,
    }
    bound = MAX_GRADIENT_ERROR[workload.dtype]
    require(figures["gradient_error"] < bound, f"the forest's gradient differs from the chains' by over {bound}")


def matmul_rate(workload: Workload) -> float:
    """Return the FLOPs per second of large matrix products, which stand for the device's peak."""
    side = workload.matrix_side
    left, right = torch.randn(2, side, side, dtype=getattr(torch, workload.dtype), device=workload.device)

    def multiply() -> None:
        for _ in range(PRODUCTS):
            left @ right

    return PRODUCTS * 2 * side**3 / min(seconds(multiply) for _ in range(3))
