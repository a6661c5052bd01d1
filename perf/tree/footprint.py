"""The time and the peak memory of one learner on one batch, each in a fresh process."""

import multiprocessing
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from clawtree.trainer.forest.forest import build_forest
from clawtree.trainer.model.policy import Placement
from perf.tree.layouts import Layouts
from perf.tree.measure import Job, relative_error, seconds
from perf.tree.trl_learner import TrlLearner
from perf.tree.workload import make_rollouts

BUDGET_STEP = 1.1

T = TypeVar("T")


@dataclass(frozen=True)
class Footprint:
    """What one batch took, and its gradient."""

    seconds: float
    peak_bytes: int
    """The most memory above what the loaded model takes."""
    tokens: int
    gradient: np.ndarray


def growth(job: Job) -> dict:
    """Return how time and peak memory grow with ten times the rollouts."""
    once = _in_a_fresh_process(_forest, job)
    tenfold = _in_a_fresh_process(_forest, replace(job, per_task=10 * job.per_task))
    return {
        "memory_growth_10x": tenfold.peak_bytes / once.peak_bytes,
        "time_growth_10x": tenfold.seconds / once.seconds,
        "peak_mb": once.peak_bytes / 2**20,
    }


def against_trl(job: Job) -> dict:
    """Time TRL between two runs of the forest, with the first token budget at which it takes as much memory."""
    before = _in_a_fresh_process(_forest, job)
    budget = _in_a_fresh_process(_trl_budget, job, before.peak_bytes)
    trl = _in_a_fresh_process(_trl, job, budget)
    after = _in_a_fresh_process(_forest, job)
    return {
        "speedup_vs_trl": 2 * trl.seconds / (before.seconds + after.seconds),
        "peak_mb": max(before.peak_bytes, after.peak_bytes) / 2**20,
        "trl_peak_mb": trl.peak_bytes / 2**20,
        "trl_token_budget": budget,
        "trl_tokens_over_forest": trl.tokens / before.tokens,
        "trl_gradient_error": relative_error(torch.from_numpy(trl.gradient), torch.from_numpy(before.gradient)),
        "trl_s": trl.seconds,
    }


def _forest(job: Job) -> Footprint:
    layouts = Layouts(job.model, job.placement, job.settings)
    rollouts = make_rollouts(job.scale, job.per_task, shape=job.shape)
    with _peak_memory(job.placement) as peak:
        layouts.forest(rollouts[:1])  # Kernels load on first use.
        layouts.network.zero_grad()
        taken = seconds(layouts.forest, rollouts)
        return Footprint(taken, peak(), len(build_forest(rollouts).tokens), layouts.take_gradient().cpu().numpy())


def _trl(job: Job, budget: int) -> Footprint:
    learner = TrlLearner(job.model, job.placement, job.settings.recompute, budget)
    rollouts = make_rollouts(job.scale, job.per_task, shape=job.shape)
    with _peak_memory(job.placement) as peak:
        learner.train(rollouts[:1])
        learner.model.zero_grad()
        taken = seconds(learner.train, rollouts)
        peak_bytes = peak()
    tokens = sum(len(row.tokens) for row in learner.rows(rollouts))
    gradient = torch.cat([weight.grad.flatten() for weight in learner.model.parameters()])
    return Footprint(taken, peak_bytes, tokens, gradient.cpu().numpy())


def _trl_budget(job: Job, peak_bytes: int) -> int:
    """Raise TRL's budget from the longest sample on, until its fullest row takes `peak_bytes` or it has only one."""
    rollouts = make_rollouts(job.scale, job.per_task, shape=job.shape)
    longest = max(call.length for rollout in rollouts for call in rollout.calls)
    learner = TrlLearner(job.model, job.placement, job.settings.recompute, longest)
    with _peak_memory(job.placement) as peak:
        while True:
            rows = list(learner.rows(rollouts))
            learner.backward(max(rows, key=lambda row: len(row.tokens)))
            if peak() >= peak_bytes or len(rows) == 1:
                return learner.budget
            learner.budget = int(learner.budget * BUDGET_STEP)


@contextmanager
def _peak_memory(placement: Placement) -> Iterator[Callable[[], int]]:
    """Yield a function that gives the peak since now: of resident memory, or on a GPU of the allocator."""
    if placement.device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
        yield lambda: torch.cuda.max_memory_allocated() - allocated
        return
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    resident = _status_bytes("VmRSS")
    yield lambda: _status_bytes("VmHWM") - resident


def _status_bytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def _in_a_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()
