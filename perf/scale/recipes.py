"""The figures of one recipe: its batch on the head, and the planner's passes on its learner."""

import functools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from clawtree.jobs.config.recipe import RECIPES, load_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.estimate import estimate
from clawtree.proxy.sessions.session import DEFAULT_TURNS
from clawtree.trainer.forest.executor import BREAK_EVEN_WIDTHS
from clawtree.trainer.forest.partition import plan_chains, plan_forest
from clawtree.trainer.forest.passes import Pass, align_plans, traverse
from clawtree.trainer.memory import ModelSize, pass_tokens, planned_loads
from perf.scale.head import Measurement, measure
from perf.scale.models import config_of, expert_bytes
from perf.scale.workload import Workload

CLUSTER_FILE = Path(__file__).parents[2] / "cluster.yaml"
INSTANCE_GB = {"m7i.2xlarge": 32, "m7i.4xlarge": 64, "m7i.8xlarge": 128}


def gpu_recipes() -> list[str]:
    names = sorted(path.stem for path in RECIPES.glob("*.yaml"))
    return [name for name in names if load_settings(name).device == "cuda"]


def head_limit_gb() -> int:
    cluster = yaml.safe_load(CLUSTER_FILE.read_text())
    return INSTANCE_GB[cluster["available_node_types"][cluster["head_node_type"]]["node_config"]["InstanceType"]]


def figures_of(settings: Settings) -> dict[str, Any]:
    assert settings.context is not None
    config = config_of(settings.model)
    batch = _measured(_workload(settings, config))
    break_even = BREAK_EVEN_WIDTHS * config.get_text_config().hidden_size
    workers = settings.learner.workers
    if ModelSize.of(config).trains_on_chains:
        plans = align_plans(plan_chains(batch.depths, workers))
    else:
        pass_size = pass_tokens(settings.learner, "cuda")
        plans = align_plans(plan_forest(batch.depths, batch.subtree_end, workers, pass_size, break_even))
    loads = {load for plan in plans for load in planned_loads(plan)}
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        needs = functools.partial(estimate, Path(folder), settings, settings.context, "bfloat16", "cuda")
        planned = needs(loads)
        worst = needs()
    costs = np.array([_pass_costs(plan, batch.depths, break_even) for plan in plans])
    head = batch.copies.on_head(settings.algorithm.max_staleness)
    return {
        "head_gb": round(sum(head.values()) / 1e9, 2),
        "head_limit_gb": head_limit_gb(),
        "learner_peak_gb": round(planned.learner_gb, 1),
        "estimate_gb": round(worst.learner_gb, 1),
        "passes": costs.shape[1],
        "busy": round(float(costs.mean(0).sum() / costs.max(0).sum()), 3),
        "rollouts": batch.rollouts,
        "longest_tokens": int(batch.depths.max()) + 2,
        "forest_tokens": len(batch.depths),
        "held_tokens": max(load.held_tokens for load in loads),
        "head_parts_gb": {place: round(size / 1e9, 2) for place, size in head.items()},
    }


def _workload(settings: Settings, config: Any) -> Workload:
    assert settings.context is not None
    return Workload(
        harnesses=tuple(zip(settings.harness.name, settings.harness.shares, strict=True)),
        groups=settings.algorithm.groups_per_step,
        group_size=settings.algorithm.group_size,
        context=settings.context,
        max_turns=settings.harness.max_turns or DEFAULT_TURNS,
        expert_bytes=expert_bytes(config) if settings.learner.replay_experts else 0,
        screenshots=settings.gui.history,
        max_image_pixels=settings.sampling.max_image_pixels,
    )


@functools.cache
def _measured(workload: Workload) -> Measurement:
    context = multiprocessing.get_context("forkserver")  # A fork of this process would reuse what it has freed.
    context.set_forkserver_preload([measure.__module__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(measure, workload).result()


def _pass_costs(plan: list[Pass], depths: np.ndarray, break_even: int) -> list[int]:
    """Return each pass's cost as the planner counts it: a token costs `break_even` plus its depth."""
    return [int((break_even + depths[current.rows]).sum()) for current, forward in traverse(plan) if forward]
