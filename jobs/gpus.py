"""Reserving all of a run's GPUs at once. An autoscaling cluster starts nodes for them, and ends those afterwards."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import ray
from ray._private.state import state
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from clawtree.actors.engine.settings import EngineSettings
from clawtree.core.errors import InputError, require
from clawtree.jobs.monitor import Monitor

START_TIMEOUT_S = 3600
MANY_NODES = 10_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GpuSupply:
    nodes: list[float]
    """The GPUs of each node that runs, or that the autoscaler may start."""
    free: float


def startable(resource: str, without: str = "") -> list[Mapping[str, float]]:
    """The resources of each node with this one that the autoscaler may run."""
    config = state.get_cluster_config()
    return [
        group.resources
        for group in (config.node_group_configs if config else [])
        if group.resources.get(resource, 0) > 0 and not group.resources.get(without, 0)
        for _ in range(MANY_NODES if group.max_count < 0 else min(group.max_count, MANY_NODES))
    ]


def gpu_supply() -> GpuSupply:
    running = [node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]]
    busy = sum(running) - ray.available_resources().get("GPU", 0)
    nodes = max(running, [node["GPU"] for node in startable("GPU")], key=sum)
    return GpuSupply(nodes, sum(nodes) - busy)


def plan_bundles(engine: EngineSettings | None, learners: int, supply: GpuSupply) -> list[int]:
    """The GPUs of each engine, then of each rank. One of each share a GPU where there is no second.

    Ray would wait for ever for what fits nowhere, so that is refused.
    """
    bundles = ([engine.tensor_parallel] * engine.started if engine else []) + [1] * learners
    if bundles == [1, 1] and learners == 1 and math.floor(supply.free) == 1:
        return [1]
    require(
        supply.free >= sum(bundles),
        f"the run needs {sum(bundles)} GPUs, and {supply.free:g} are free or can be started; "
        "add nodes, or lower engine.count, engine.tensor_parallel or learner.workers",
    )
    if engine and sum(gpus // engine.tensor_parallel for gpus in supply.nodes) < engine.started:
        raise InputError(
            f"too few nodes have {engine.tensor_parallel} GPUs for each of {engine.count} engines; "
            "lower engine.tensor_parallel"
        )
    return bundles


@contextmanager
def reserved(bundles: Sequence[int], monitor: Monitor) -> Iterator[PlacementGroup]:
    if ray.available_resources().get("GPU", 0) < sum(bundles):
        log.info("Waiting for nodes with %d GPUs; `ray status` shows their start", sum(bundles))
    group = placement_group([{"GPU": gpus} for gpus in bundles], "PACK")
    try:
        monitor.wait(group.ready(), f"reserving {sum(bundles)} GPUs", timeout_s=START_TIMEOUT_S)
        yield group
    finally:
        remove_placement_group(group)
