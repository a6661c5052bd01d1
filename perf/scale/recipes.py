"""The figures of one recipe: its batch on the head, and the planner's passes on its learner."""

import functools
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from clawtree.jobs.config.recipe import RECIPES, load_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.estimate import estimate, expected_budget, sleeping_engine_bytes
from clawtree.proxy.sessions.session import DEFAULT_TURNS
from clawtree.trainer.forest.executor import BREAK_EVEN_WIDTHS
from clawtree.trainer.forest.partition import pass_costs, plan_forest
from clawtree.trainer.memory import ModelSize, learner_memory, planned_loads
from perf.scale.head import Measurement, measure
from perf.scale.models import config_of, expert_bytes
from perf.scale.workload import SHAPES, Shape, Workload

CLUSTER_FILE = Path(__file__).parents[2] / "cluster.yaml"
INSTANCE_GB = {"m7i.2xlarge": 32, "m7i.4xlarge": 64, "m7i.8xlarge": 128}


def gpu_recipes() -> list[str]:
    names = sorted(path.stem for path in RECIPES.glob("*.yaml"))
    return [name for name in names if load_settings(name).device == "cuda"]


def head_limit_gb() -> int:
    cluster = yaml.safe_load(CLUSTER_FILE.read_text())
    return INSTANCE_GB[cluster["available_node_types"][cluster["head_node_type"]]["node_config"]["InstanceType"]]


def figures_of(settings: Settings, shape: str = "thinking") -> dict[str, Any]:
    assert settings.context is not None
    config = config_of(settings.model)
    batch = _measured(_workload(settings, config, SHAPES[shape]))
    break_even = BREAK_EVEN_WIDTHS * config.get_text_config().hidden_size
    workers = settings.learner.workers
    size = ModelSize.of(config)
    budget = expected_budget(size, settings, settings.context, "bfloat16", "cuda")
    plans = plan_forest(batch.depths, batch.subtree_end, workers, budget.pass_tokens, break_even)
    loads = {load for plan in plans for load in planned_loads(plan, budget)}
    peak = max(learner_memory(size, settings.learner, settings.algorithm, "bfloat16", load).peak for load in loads)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        worst = estimate(Path(folder), settings, settings.context, "bfloat16")
    costs = pass_costs(plans, batch.depths, break_even)
    least_passes = math.ceil(len(batch.depths) / (workers * budget.pass_tokens))
    head = batch.copies.on_head(settings.algorithm.max_staleness)
    return {
        "head_gb": round(sum(head.values()) / 1e9, 2),
        "head_limit_gb": head_limit_gb(),
        "learner_peak_gb": round((peak + sleeping_engine_bytes(settings)) / 1e9, 1),
        "estimate_gb": round(worst.learner_gb, 1),
        "learner_host_gb": round(worst.learner_host_gb, 1),
        "pass_tokens": budget.pass_tokens,
        "passes": costs.shape[1],
        "over_least": round(costs.shape[1] / least_passes, 2),
        "busy": round(float(costs.mean(0).sum() / costs.max(0).sum()), 3),
        "rollouts": batch.rollouts,
        "longest_tokens": int(batch.depths.max()) + 2,
        "forest_tokens": len(batch.depths),
        "held_tokens": max(load.held_tokens for load in loads),
        "head_parts_gb": {place: round(size / 1e9, 2) for place, size in head.items()},
    }


def _workload(settings: Settings, config: Any, shape: Shape) -> Workload:
    assert settings.context is not None
    return Workload(
        harnesses=tuple(zip(settings.harness.name, settings.harness.shares, strict=True)),
        shape=shape,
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
