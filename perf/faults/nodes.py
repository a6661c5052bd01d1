"""A head without CPUs and two sandbox nodes, each with its own raylet, on this machine's loopback."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray import serve
from ray._private import state
from ray._private.node import Node
from ray._private.parameter import RayParams

from clawtree.actors.runtime.agent_ports import reserved_agent_ports
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.ray_internals import passed_to_ray_init
from clawtree.actors.runtime.settings import RaySettings
from clawtree.actors.runtime.temp_folders import orphans, owner_pid
from clawtree.actors.sandbox.limits.limiter import writable_cgroups
from tests.support.commands import alive, named

SANDBOX_NODES = 2
ACTORS = ("Sandbox", "Harness", "RolloutWorker", "ServeReplica", "Engine", "Learner", "Buffer")


class Cluster:
    """The sandbox nodes, and the processes that have run on them."""

    def __init__(self, temporary: Path) -> None:
        self.address = ray.get_runtime_context().gcs_address
        self._ports = ExitStack()
        self.nodes = [self._start() for _ in range(SANDBOX_NODES)]
        self._temporary = temporary
        self._seen: set[psutil.Process] = set()
        self._pids: set[int] = set()

    def processes(self, title: str) -> list[psutil.Process]:
        """Return the live processes with a title, also those that have lost their parents."""
        self._seen = {*alive(self._seen), *psutil.Process().children(recursive=True)}
        self._pids.update(process.pid for process in self._seen)
        if title != "bwrap":
            return sorted(named(self._seen, title), key=lambda process: process.pid)
        found = []
        for process in self._seen:
            with suppress(psutil.Error):
                if process.name() == title:
                    found.append(process)
        return sorted(alive(found), key=lambda process: process.pid)

    def processes_of(self, index: int) -> list[psutil.Process]:
        return _processes_of(self.nodes[index])

    def is_alive(self, index: int) -> bool:
        """Return whether Ray still lists a node as alive."""
        return any(node["Alive"] for node in ray.nodes() if node["NodeID"] == self.nodes[index].node_id)

    def replace(self, index: int) -> None:
        """Kill a node with all that runs on it, and start another, as an autoscaler would."""
        self._kill(self.nodes.pop(index))
        self.nodes.append(self._start())

    def leaks(self) -> list[str]:
        """List what a run left behind. Serve's controller is no leak: after a kill, it belongs to the cluster."""
        processes = [process for title in (*ACTORS, "Inspector", "bwrap") for process in self.processes(title)]
        parents = writable_cgroups()
        cgroups = parents.folders if parents else set()
        owners = self._pids | {actor["Pid"] for actor in state.actors().values()}
        left = [path for parent in cgroups for path in orphans(parent)]  # Other runs' too.
        folders = [
            *self._temporary.glob("clawtree-*"),
            *(path for path in left if owner_pid(path) in owners),
        ]
        return list(map(str, [*processes, *folders, *serve.status().applications]))

    def close(self) -> None:
        for node in self.nodes:
            self._kill(node)
        self._ports.close()

    def _start(self) -> Node:
        ports = {"min_worker_port": 0, "max_worker_port": 0}
        options = RayParams(
            gcs_address=self.address, node_ip_address="127.0.0.1", num_cpus=2, object_store_memory=10**8, **ports
        )
        with passed_to_ray_init(self._ports.enter_context(reserved_agent_ports())):
            return Node(options, head=False, shutdown_at_exit=False, spawn_reaper=False)

    def _kill(self, node: Node) -> None:
        for process in _processes_of(node):
            with suppress(psutil.Error):
                process.kill()
        node.kill_all_processes(check_alive=False)


def _processes_of(node: Node) -> list[psutil.Process]:
    roots = [psutil.Process(process.pid) for _, process in node.live_processes()]
    return [*roots, *(child for root in roots for child in root.children(recursive=True))]


@contextmanager
def running_cluster(temporary: Path) -> Iterator[Cluster]:
    """Run the cluster, with the sandboxes' folders under `temporary`."""
    writable_cgroups()  # It clears away what is left over, which later must be found.
    with (
        patch.dict(os.environ, TMPDIR=str(temporary), RAY_OVERRIDE_RESOURCES='{"CPU": 0}'),
        ray_cluster(RaySettings(dashboard=False)),
    ):
        del os.environ["RAY_OVERRIDE_RESOURCES"]
        cluster = Cluster(temporary)
        try:
            yield cluster
        finally:
            cluster.close()
