"""Reservations of sandbox nodes, on real raylets that the test starts in an autoscaler's place."""

from contextlib import ExitStack, contextmanager

import pytest
import ray
from ray._private.node import Node
from ray._private.parameter import RayParams

from clawtree.actors.harness.needs import Resources
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings
from clawtree.api import InputError
from clawtree.jobs.launch.autoscaler import Autoscaler, NodeType, running_nodes
from clawtree.jobs.launch.sandbox_nodes import SandboxNodes, share_out
from tests.support.commands import wait_until

EIGHT_NODES = Autoscaler([NodeType({"CPU": 16}, 0, 8)], 8)


def test_nodes_take_rollouts_as_far_as_they_have_room():
    assert share_out({"a": 14, "full": -1, "c": 14, "d": 4}, 20) == {"a": 14, "c": 6}


@contextmanager
def node(cpus, memory_gb=20):
    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    sizes = {"num_cpus": cpus, "memory": memory_gb << 30, "object_store_memory": 10**8}
    options = RayParams(
        gcs_address=ray.get_runtime_context().gcs_address, node_ip_address="127.0.0.1", **ports, **sizes
    )
    started = Node(options, head=False, shutdown_at_exit=False, spawn_reaper=False)
    try:
        yield started.node_id
    finally:
        started.kill_all_processes(check_alive=False, allow_graceful=True)
        wait_until(lambda: started.node_id not in running_nodes(), 60)


def reservations():
    return [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]


@pytest.mark.slow
def test_nodes_are_reserved_for_the_rollouts_and_the_head_never_stands_in(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 0}')
    monkeypatch.setenv("RAY_enable_worker_prestart", "0")
    monkeypatch.setenv("RAY_prestart_worker_first_driver", "0")
    with ray_cluster(RaySettings(dashboard=False)):
        monkeypatch.delenv("RAY_OVERRIDE_RESOURCES")
        assert Autoscaler.of_cluster() == Autoscaler()
        with pytest.raises(InputError, match="the cluster has none and can start none"):
            SandboxNodes(8, Resources(1, 0.25), Autoscaler(), ExitStack())

        with ExitStack() as stack:  # The GPU nodes keep their places under max_workers.
            SandboxNodes(10_000, Resources(1, 0.25), EIGHT_NODES, stack, other_nodes=3).usable()
            assert len(reservations()) == 5

        with ExitStack() as stack:  # More are asked for once their memory is known.
            nodes = SandboxNodes(100, Resources(1024, 0.25), EIGHT_NODES, stack)
            assert nodes.usable() == {} and len(reservations()) == 2
            with node(16), node(16):
                wait_until(lambda: len(nodes.usable()) == 2, 60)
                assert list(map(nodes.room, nodes.usable().values())) == [20, 20]
                assert (len(reservations()), nodes.expected) == (3, 104)

        with ExitStack() as stack:  # A node that holds several reservations counts once.
            with node(96) as large:
                nodes = SandboxNodes(200, Resources(1, 0.25), EIGHT_NODES, stack)
                fixed = SandboxNodes(8, Resources(1, 0.25), Autoscaler(), stack)
                wait_until(lambda: nodes.usable() and {group["state"] for group in reservations()} == {"CREATED"}, 60)
                assert list(nodes.usable()) == list(fixed.usable()) == [large] and nodes.expected == 384
            assert fixed.usable() == {}
        assert not reservations()
