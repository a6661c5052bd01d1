"""How many rollouts the nodes have room for, and asking an autoscaler for more nodes."""

import math
from collections.abc import Mapping
from contextlib import ExitStack

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from clawtree.actors.harness.needs import Resources
from clawtree.core.errors import require
from clawtree.jobs.launch.autoscaler import Autoscaler, Node, running_nodes


def _offered(resources: Node) -> Resources:
    """Some cluster files do not give a node's memory. It is known once the node runs."""
    return Resources(resources.get("memory", 0) / 2**20 or math.inf, resources["CPU"])


def _running_with_cpus() -> dict[str, Resources]:
    return {node: _offered(resources) for node, resources in running_nodes().items() if resources.get("CPU")}


class SandboxNodes:
    """A reservation makes the autoscaler start a node and keep it, and ends with the run even if that is killed."""

    def __init__(
        self,
        concurrency: int,
        need: Resources,
        autoscaler: Autoscaler,
        stack: ExitStack,
        *,
        most: int | None = None,
        other_nodes: int = 0,
    ) -> None:
        """A node takes at `most` so many rollouts. The run's `other_nodes` count against `max_workers` too."""
        self._most = most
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
        room = max(node.room_for(self._need), 1)
        return min(room, self._most or room)

    def usable(self) -> dict[str, Resources]:
        """Return the reserved nodes by id. Where no further node can start, all are shared with any other runs."""
        running = _running_with_cpus()
        homes = [ray.util.placement_group_table(each)["bundles_to_node_id"].get(0) for each in self._reservations]
        coming = [kind for home, kind in zip(homes, self._startable, strict=False) if home not in running]
        self._reserve(sum(map(self.room, [*coming, *(running[node] for node in running.keys() & homes)])))
        if sum(node.cpus for node in running.values()) >= sum(kind.cpus for kind in self._startable):
            return running
        return {node: resources for node, resources in running.items() if node in homes}

    def _reserve(self, expected: int) -> None:
        for kind in self._startable[len(self._reservations) :]:
            if expected >= self._concurrency:
                break
            self._reservations.append(placement_group([{"CPU": kind.cpus}]))
            self._stack.callback(remove_placement_group, self._reservations[-1])
            expected += self.room(kind)
        self.expected = expected


def share_out(room: Mapping[str, int], left: int) -> dict[str, int]:
    """The rollouts that nodes take, of those that have no place."""
    shares = {}
    for node, free in room.items():
        if (share := min(left, free)) > 0:
            shares[node], left = share, left - share
    return shares
