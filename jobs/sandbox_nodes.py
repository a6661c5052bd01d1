"""How many rollouts the nodes have room for, and asking an autoscaler for more nodes."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from clawtree.actors.harness.needs import Resources
from clawtree.jobs.gpus import startable


def _offered(resources: Mapping[str, float]) -> Resources:
    """Some cluster files do not give a node's memory. It is known once the node runs."""
    return Resources(resources.get("memory", 0) / 2**20 or math.inf, resources.get("CPU") or os.cpu_count() or 1)


class SandboxNodes:
    """A reservation makes the autoscaler start a node and keep it, and ends with the run even if that is killed."""

    def __init__(self, concurrency: int, need: Resources, stack: ExitStack, most: int | None = None) -> None:
        """A node takes at `most` so many, whatever its size."""
        self._most = most
        self._concurrency = concurrency
        self._need = need
        self._stack = stack
        self._startable = sorted(map(_offered, startable("CPU", without="GPU")), key=self.room, reverse=True)
        self._reservations: list[PlacementGroup] = []
        self._has_seen_cpus = False
        self.expected = 0
        """The rollouts that the reserved nodes have room for, with those that have yet to start."""

    def room(self, node: Resources) -> int:
        room = max(node.room_for(self._need), 1)
        return min(room, self._most or room)

    def usable(self) -> dict[str, Resources]:
        """By id, the reserved ones. Where no further node can start, all are shared with any other runs."""
        alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        running = {node: _offered(resources) for node, resources in alive.items() if resources.get("CPU")}
        self._has_seen_cpus |= bool(running)
        if not self._has_seen_cpus and not self._startable:
            here = ray.get_runtime_context().get_node_id()
            return {here: _offered(alive[here])}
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
