"""The arithmetic of nodes, on a cluster that is only described."""

from contextlib import ExitStack

import pytest
import ray

from clawtree.actors.harness.needs import Resources
from clawtree.jobs import sandbox_nodes
from clawtree.jobs.sandbox_nodes import SandboxNodes


class Described:
    def __init__(self):
        self.running, self.startable, self.reservations = {"head": {"CPU": 0}}, [], []

    def reserve(self, bundles):
        self.reservations.append({"bundles_to_node_id": {}})
        return self.reservations[-1]

    def place(self, *nodes):
        for reservation, node in zip(self.reservations, nodes, strict=True):
            reservation["bundles_to_node_id"][0] = node

    def nodes(self):
        return [{"NodeID": name, "Alive": True, "Resources": own} for name, own in self.running.items()]


@pytest.fixture
def cluster(monkeypatch):
    described = Described()
    monkeypatch.setattr(ray, "nodes", described.nodes)
    monkeypatch.setattr(ray.util, "placement_group_table", lambda reservation: reservation)
    monkeypatch.setattr(sandbox_nodes, "placement_group", described.reserve)
    monkeypatch.setattr(sandbox_nodes, "startable", lambda *arguments, **options: described.startable)
    return described


def test_more_nodes_are_asked_for_once_their_memory_is_known(cluster):
    cluster.startable = [{"CPU": 16}] * 8
    nodes = SandboxNodes(100, Resources(1024, 0.25), ExitStack())
    assert nodes.usable() == {} and len(cluster.reservations) == 2
    cluster.running |= {name: {"CPU": 16, "memory": 20 << 30} for name in "ab"}
    cluster.place("a", "b")
    assert list(map(nodes.room, nodes.usable().values())) == [20, 20]
    assert (len(cluster.reservations), nodes.expected) == (3, 104)


def test_a_node_that_holds_several_reservations_counts_once(cluster):
    cluster.startable = [{"CPU": 16}] * 8
    cluster.running["large"] = {"CPU": 96}
    nodes = SandboxNodes(200, Resources(1, 0.25), ExitStack())
    nodes.usable()
    cluster.place(*["large"] * 4)
    assert list(nodes.usable()) == ["large"] and nodes.expected == 384


def test_sandboxes_wait_for_a_lost_node_and_do_not_move_to_the_head(cluster):
    cluster.running["only"] = {"CPU": 4}
    nodes = SandboxNodes(8, Resources(1, 0.25), ExitStack())
    assert list(nodes.usable()) == ["only"]
    del cluster.running["only"]
    assert nodes.usable() == {}
