"""Timing and memory of forward and backward. The package's docstring has the method."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch import Tensor
from transformers.utils import is_flash_attn_2_available, is_flash_attn_3_available

from clawtree.core.records.rollout import Rollout
from clawtree.trainer.model.policy import Placement
from clawtree.trainer.settings import LearnerSettings
from perf.tree.layouts import Layouts
from perf.tree.workload import ROLLOUTS, flop_ratio, make_rollouts

UNSHARED_ROUNDS = 4


def seconds(action: Callable[..., object], *arguments: object) -> float:
    """Return how long a call takes, including the GPU work that it queues."""

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    action(*arguments)
    return now() - started


def warmed_up(model: Path, placement: Placement, settings: LearnerSettings, sample: Sequence[Rollout]) -> Layouts:
    """Return the layouts after a first run, with the fastest of transformers' attentions chosen for the baselines."""
    layouts = Layouts(model, placement, settings)
    times = {}
    flash = {"flash_attention_2": is_flash_attn_2_available(), "flash_attention_3": is_flash_attn_3_available()}
    if placement.device == "cpu":
        alternatives = ["eager"]
    else:
        alternatives = [name for name, is_available in flash.items() if is_available]
    for attention in ["sdpa", *alternatives]:
        layouts.attention = attention
        times[attention] = min(seconds(layouts.chains, sample[:1]) for _ in range(2))
    layouts.attention = min(times, key=times.get)
    layouts.forest(sample)
    layouts.take_gradient()
    return layouts


def forest_against_chains(layouts: Layouts, rollouts: Sequence[Rollout]) -> dict:
    # The forest runs between the two halves of the chains, so that a drifting machine favours neither.
    chains_s = seconds(layouts.chains, rollouts[: len(rollouts) // 2])
    chains_gradient = layouts.take_gradient()
    passes_before = layouts.executor.passes
    forest_s = seconds(layouts.forest, rollouts)
    forest_gradient = layouts.take_gradient()
    chains_s += seconds(layouts.chains, rollouts[len(rollouts) // 2 :])
    chains_gradient += layouts.take_gradient()
    ratio = flop_ratio(layouts.network.model.config, rollouts)
    return {
        "speedup_vs_chains": chains_s / forest_s,
        "flop_ratio": ratio,
        "efficiency": chains_s / forest_s / ratio,
        "gradient_error": relative_error(forest_gradient, chains_gradient),
        "forest_s": forest_s,
        "chains_s": chains_s,
        "passes": layouts.executor.passes - passes_before,
        "baseline_attention": layouts.attention,
    }


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float(torch.dist(found, expected) / expected.norm())


def compare(model: Path, placement: Placement, settings: LearnerSettings, scale: int) -> dict:
    rollouts = make_rollouts(scale)
    sample = rollouts[:2]
    layouts = warmed_up(model, placement, settings, sample)
    figures = forest_against_chains(layouts, rollouts)
    calls_s = seconds(layouts.calls, sample) * len(rollouts) / len(sample)
    calls_gradient = layouts.take_gradient()
    layouts.forest(sample)
    calls_error = relative_error(layouts.take_gradient(), calls_gradient)

    unshared = make_rollouts(scale, shared=False)
    rounds = [unshared[index::ROLLOUTS] for index in range(UNSHARED_ROUNDS)]
    timings = [[seconds(layouts.forest, part), seconds(layouts.chains, part)] for part in rounds]
    unshared_s = torch.tensor(timings).sum(0)
    return figures | {
        "speedup_vs_calls": calls_s / figures["forest_s"],
        "gradient_error": max(figures["gradient_error"], calls_error),
        "unshared_time_ratio": float(unshared_s[0] / unshared_s[1]),
        "calls_s": calls_s,
    }


def cost(model: Path, placement: Placement, settings: LearnerSettings, scale: int, per_task: int) -> tuple[float, int]:
    """Return the seconds, and the peak of memory above what the loaded model takes. Call it in a fresh process."""

    def resident(field: str) -> int:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    layouts = Layouts(model, placement, settings)
    rollouts = make_rollouts(scale, per_task)
    if placement.device == "cuda":
        layouts.forest(rollouts[:2])  # Kernels load on first use.
        layouts.network.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return seconds(layouts.forest, rollouts), torch.cuda.max_memory_allocated() - before
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    return seconds(layouts.forest, rollouts), resident("VmHWM") - before


def growth(model: Path, placement: Placement, settings: LearnerSettings, scale: int) -> dict:
    """Return how time and peak memory grow with ten times the rollouts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        once, tenfold = (fresh.submit(cost, model, placement, settings, scale, n * ROLLOUTS).result() for n in (1, 10))
    return {
        "memory_growth_10x": tenfold[1] / once[1],
        "time_growth_10x": tenfold[0] / once[0],
        "peak_mb": once[1] / 2**20,
    }
