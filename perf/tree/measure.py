"""Timing of forward and backward. The package's docstring has the method."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Job:
    """A model and the batch that it trains on."""

    model: Path
    placement: Placement
    settings: LearnerSettings
    scale: int
    shape: str
    per_task: int = ROLLOUTS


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
    figures = {}
    if layouts.network.model.config.model_type == "qwen3":  # The count knows no recurrent layer.
        ratio = flop_ratio(layouts.network.model.config, rollouts)
        figures = {"flop_ratio": ratio, "efficiency": chains_s / forest_s / ratio}
    return figures | {
        "speedup_vs_chains": chains_s / forest_s,
        "gradient_error": relative_error(forest_gradient, chains_gradient),
        "forest_s": forest_s,
        "chains_s": chains_s,
        "passes": layouts.executor.passes - passes_before,
        "baseline_attention": layouts.attention,
    }


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float(torch.dist(found, expected) / expected.norm())


def against_chains(job: Job) -> dict:
    """Compare on the whole batch. With OpenClaw each call is a chain, and `against_calls` has that figure."""
    rollouts = make_rollouts(job.scale, shape=job.shape)
    layouts = warmed_up(job.model, job.placement, job.settings, rollouts[:2])
    return forest_against_chains(layouts, rollouts)


def against_calls(job: Job) -> dict:
    rollouts = make_rollouts(job.scale, shape=job.shape)
    sample = rollouts[:2]
    layouts = warmed_up(job.model, job.placement, job.settings, sample)
    calls_s = seconds(layouts.calls, sample) * len(rollouts) / len(sample)
    calls_gradient = layouts.take_gradient()
    layouts.forest(sample)
    error = relative_error(layouts.take_gradient(), calls_gradient)
    return {"speedup_vs_calls": calls_s / seconds(layouts.forest, rollouts), "calls_gradient_error": error}


def as_a_teacher(job: Job) -> dict:
    """Compare the forward run alone, with which a teacher scores a batch."""
    rollouts = make_rollouts(job.scale, shape=job.shape)
    layouts = warmed_up(job.model, job.placement, job.settings, rollouts[:2])
    half = len(rollouts) // 2
    on_chains: list[Tensor] = []
    on_forest: list[Tensor] = []
    chains_s = seconds(lambda: on_chains.append(layouts.score_chains(rollouts[:half])))
    forest_s = seconds(lambda: on_forest.append(layouts.score_forest(rollouts)))
    chains_s += seconds(lambda: on_chains.append(layouts.score_chains(rollouts[half:])))
    return {"teacher_speedup": chains_s / forest_s, "teacher_error": relative_error(on_forest[0], torch.cat(on_chains))}


def with_nothing_shared(job: Job) -> dict:
    unshared = make_rollouts(job.scale, shared=False)
    layouts = warmed_up(job.model, job.placement, job.settings, unshared[:2])
    rounds = [unshared[index::ROLLOUTS] for index in range(UNSHARED_ROUNDS)]
    timings = [[seconds(layouts.forest, part), seconds(layouts.chains, part)] for part in rounds]
    forest_s, chains_s = torch.tensor(timings).sum(0)
    return {"unshared_time_ratio": float(forest_s / chains_s)}
