"""Reserving all of a run's GPUs at once. An autoscaling cluster starts nodes for them, and ends those afterwards."""

import logging
import os
from collections import Counter
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from clawtree.actors.runtime.ray_internals import HEAD_RESOURCE, available_resources_per_node
from clawtree.jobs.launch.autoscaler import START_TIMEOUT_S, Autoscaler, running_nodes
from clawtree.jobs.launch.gpu_layout import GpuLayout
from clawtree.jobs.supervision.supervisor import Supervisor, fetch

Placement = dict[str, Any]
"""Where an actor runs, as keyword arguments of `Actor`."""

log = logging.getLogger(__name__)


def free_gpus(autoscaler: Autoscaler) -> list[int]:
    """Count the free GPUs of each node that runs, or that the autoscaler may start."""
    available = available_resources_per_node()
    running = {node: resources for node, resources in running_nodes().items() if resources.get("GPU")}
    started = Counter(int(resources["GPU"]) for resources in running.values() if HEAD_RESOURCE not in resources)
    unstarted = Counter(int(resources["GPU"]) for resources in autoscaler.startable("GPU")) - started
    free = [int(available.get(node, resources).get("GPU", 0)) for node, resources in running.items()]
    return [*free, *unstarted.elements()]


class GpuReservation:
    """A placement group for a layout. Making one asks for the GPUs, and does not wait for them."""

    def __init__(self, layout: GpuLayout, supervisor: Supervisor) -> None:
        self.layout = layout
        self._supervisor = supervisor
        if ray.available_resources().get("GPU", 0) < layout.gpus:
            log.info("Asking for nodes with %d GPUs; `ray status` shows their start", layout.gpus)
        log.debug("Reserving GPUs: %s", layout)
        self._group = placement_group([{"GPU": bundle.gpus} for bundle in layout.bundles], "PACK")

    def release(self) -> None:
        remove_placement_group(self._group)

    def placements(self, engine_gpus: int) -> tuple[list[Placement], list[Placement]]:
        """Wait for the GPUs, and return the placements of the engines and of the learner's workers."""
        self._wait_for(self._group.ready())
        engines: list[Placement] = []
        learners: list[Placement] = []
        for index, bundle in enumerate(self.layout.bundles):
            where = {"bundle": (self._group, index)}
            if not bundle.is_shared:
                engines += [where | {"gpus": engine_gpus}] * bundle.engines
                learners += [where | {"gpus": 1}] * bundle.learners
                continue
            # Given fractions of a GPU, Ray could put two workers on one. So each actor is told its devices.
            devices = self._devices(index)
            for first in range(0, bundle.engines * engine_gpus, engine_gpus):
                engines.append(where | _with_visible_devices(devices[first : first + engine_gpus]))
            learners += [where | _with_visible_devices([device]) for device in devices[: bundle.learners]]
        return engines, learners

    def _devices(self, index: int) -> list[str]:
        """Return the CUDA devices of a bundle, on its node."""
        task = ray.remote(_visible_devices).options(
            num_cpus=0,
            num_gpus=self.layout.bundles[index].gpus,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
        )
        answer = task.remote()
        self._wait_for(answer)
        return fetch(answer)

    def _wait_for(self, reference: ray.ObjectRef) -> None:
        self._supervisor.wait(reference, f"reserving {self.layout.gpus} GPUs", timeout_s=START_TIMEOUT_S)


def _visible_devices() -> list[str]:
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",")


def _with_visible_devices(devices: list[str]) -> Placement:
    return {"env": {"CUDA_VISIBLE_DEVICES": ",".join(devices), "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
