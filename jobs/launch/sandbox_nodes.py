"""How many rollouts the nodes have room for, and asking an autoscaler for more nodes."""

import logging
import math
from collections.abc import Mapping
from contextlib import ExitStack

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from clawtree.actors.harness.needs import Resources
from clawtree.core.errors import require
from clawtree.jobs.launch.autoscaler import Autoscaler, Node, running_nodes

log = logging.getLogger(__name__)


def _offered(resources: Node) -> Resources:
    """Return what a node offers. Memory that its cluster file does not give is unlimited until the node runs."""
    return Resources(resources.get("memory", 0) / 2**20 or math.inf, resources["CPU"])


def _running_with_cpus() -> dict[str, Resources]:
    return {node: _offered(resources) for node, resources in running_nodes().items() if resources.get("CPU")}


class SandboxNodes:
    """The nodes on which a run's rollouts may be placed.

    Each is reserved by a placement group, which makes the autoscaler start the node and keep it. The reservation ends
    with the run, even if that is killed.
    """

    def __init__(
        self,
        concurrency: int,
        need: Resources,
        autoscaler: Autoscaler,
        stack: ExitStack,
        *,
        max_per_node: int | None = None,
        other_nodes: int = 0,
    ) -> None:
        """Plan for `concurrency` rollouts of one `need`. The run's `other_nodes` count against `max_workers` too."""
        self._max_per_node = max_per_node
        self._concurrency = concurrency
        self._need = need
        self._stack = stack
        with_cpus = autoscaler.startable("CPU")
        without_gpus = [_offered(node) for node in with_cpus if not node.get("GPU")]
        without_gpus.sort(key=self.room, reverse=True)
        self._startable = without_gpus[: max(autoscaler.max_workers - other_nodes, 0)]
        # A GPU node is never started for sandboxes, but takes them when it has CPUs to offer.
        on_gpu_nodes = other_nodes and len(with_cpus) > len(without_gpus)
        require(
            self._startable or on_gpu_nodes or autoscaler.unknown_nodes() or _running_with_cpus(),
            "sandboxes run on nodes that offer CPUs, and the cluster has none and can start none; "
            "add such a node, raise max_workers, or start the head without --num-cpus=0",
        )
        self._reservations: list[PlacementGroup] = []
        self.expected = 0
        """The rollouts that the reserved nodes have room for, with those that have yet to start."""

    def room(self, node: Resources) -> int:
        """Return the number of rollouts that a node has room for, which is at least one."""
        room = max(node.room_for(self._need), 1)
        return min(room, self._max_per_node or room)

    def usable(self) -> dict[str, Resources]:
        """Return the reserved nodes by id. Where no further node can start, all are shared with any other runs."""
        running = _running_with_cpus()
        reserved_ids = [
            ray.util.placement_group_table(each)["bundles_to_node_id"].get(0) for each in self._reservations
        ]
        coming = [kind for node_id, kind in zip(reserved_ids, self._startable, strict=False) if node_id not in running]
        reserved = [running[node] for node in running.keys() & reserved_ids]
        self._reserve(sum(self.room(node) for node in coming + reserved))
        if sum(node.cpus for node in running.values()) >= sum(kind.cpus for kind in self._startable):
            return running
        return {node: resources for node, resources in running.items() if node in reserved_ids}

    def _reserve(self, expected: int) -> None:
        """Reserve further nodes, until there is room for all rollouts."""
        for kind in self._startable[len(self._reservations) :]:
            if expected >= self._concurrency:
                break
            log.debug("Reserving a sandbox node with %g CPUs", kind.cpus)
            self._reservations.append(placement_group([{"CPU": kind.cpus}]))
            self._stack.callback(remove_placement_group, self._reservations[-1])
            expected += self.room(kind)
        self.expected = expected


def share_out(room: Mapping[str, int], left: int) -> dict[str, int]:
    """Return how many of the `left` rollouts each node takes. The nodes are filled in order."""
    shares = {}
    for node, free in room.items():
        share = min(left, free)
        if share > 0:
            shares[node] = share
            left -= share
    return shares
