import socket

import pytest
import ray

from clawtree.actors.runtime.agent_ports import AGENT_PORTS, reserved_agent_ports
from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings
from tests.support.commands import wait_until
from tests.support.late_agents import LateAgents


def test_a_reserved_port_is_taken_but_a_server_can_listen_on_it():
    with reserved_agent_ports() as ports:
        assert len(set(ports.values())) == len(AGENT_PORTS)
        for port in ports.values():
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.slow
def test_ray_starts_without_waiting_for_its_agents(tmp_path, monkeypatch):
    agents = LateAgents(tmp_path, monkeypatch)
    with ray_cluster(RaySettings(dashboard=False)):
        wait_until(lambda: agents.held() == 2)
        answer = ray.remote(lambda: "alive").remote()
        agents.release()
        assert ray.get(answer, timeout=300) == "alive"
