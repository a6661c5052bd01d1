"""Which nodes Ray's autoscaler may start. Ray has no call that tells, so this reads the autoscaler's own config."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import ray

from clawtree.actors.runtime.ray_internals import HEAD_RESOURCE, autoscaling_config, failed_node_types
from clawtree.core.errors import InputError

START_TIMEOUT_S = 3600
"""How long a run waits for a node."""
READ_TIMEOUT_S = 300
POLL_S = 5
MANY_NODES = 10_000

Node = Mapping[str, float]
"""A node's Ray resources."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeType:
    """One kind of worker node in the cluster file."""

    resources: Node
    """Empty on premises, where a machine's resources are known only once it has joined."""
    min_workers: int
    max_workers: int


@dataclass
class Autoscaler:
    """The worker nodes that a cluster may run. A cluster of fixed size has no node types."""

    node_types: list[NodeType] = field(default_factory=list)
    max_workers: int = 0
    """The limit on the workers of all types together."""
    _reported: set[str] = field(default_factory=set)
    _polled_at: float = -math.inf

    @classmethod
    def of_cluster(cls, joined: bool = True) -> Self:
        """Ask the head of a joined cluster. An embedded Ray has no autoscaler."""
        if not joined:
            return cls()
        read = ray.remote(autoscaling_config).options(num_cpus=0, resources={HEAD_RESOURCE: 0.001})
        try:
            config = ray.get(read.remote(), timeout=READ_TIMEOUT_S)
        except ray.exceptions.RayTaskError as error:
            raise InputError(
                f"the autoscaler's node types cannot be read on the head ({error.cause!r}); "
                "let Ray's user read the cluster file, or on Kubernetes the RayCluster"
            ) from None
        return cls.from_config(config) if config else cls()

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Read the contents of a cluster file."""
        max_workers = min(config["max_workers"], MANY_NODES)
        node_types = []
        for name, node_type in config["available_node_types"].items():
            if name == config["head_node_type"] and not node_type.get("max_workers"):
                continue
            node_types.append(
                NodeType(
                    resources=node_type.get("resources", {}),
                    min_workers=node_type.get("min_workers", 0),
                    max_workers=min(node_type.get("max_workers", max_workers), max_workers),
                )
            )
        log.debug("The autoscaler may run %d workers, of these types: %s", max_workers, node_types)
        return cls(node_types, max_workers)

    def startable(self, resource: str) -> list[Node]:
        """List each worker with this resource that may run, whether it runs already or not."""
        types = [node_type for node_type in self.node_types if node_type.resources.get(resource)]
        return [node_type.resources for node_type in types for _ in range(node_type.max_workers)][: self.max_workers]

    def unknown_nodes(self) -> int:
        """Count the machines that have yet to join, and whose resources the cluster file does not give."""
        if all(node_type.resources for node_type in self.node_types):
            return 0
        workers = len(running_nodes()) - 1
        return max(sum(node_type.min_workers for node_type in self.node_types) - workers, 0)

    def report_failed_launches(self) -> None:
        """Warn once of each node type that the cloud refuses. Ray's status leaves the reason out."""
        if not self.node_types or time.monotonic() < self._polled_at + POLL_S:
            return
        self._polled_at = time.monotonic()
        for node_type in failed_node_types() - self._reported:
            self._reported.add(node_type)
            log.warning(
                "The autoscaler could not start a node of type %s, and keeps trying. A quota or the zone's capacity "
                "is the usual cause; the cloud's own words are in the head's monitor.log",
                node_type,
            )


def running_nodes() -> dict[str, Node]:
    """Return the resources of each live node, by its id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
