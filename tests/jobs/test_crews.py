from contextlib import ExitStack, contextmanager

import psutil
import pytest
import ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.core.generated.autoscaler_pb2 import ClusterConfig

from clawtree.actors.cluster import ray_cluster
from clawtree.actors.settings import RaySettings
from clawtree.api import load_settings, read_rollouts
from clawtree.jobs import crews, gpus
from clawtree.jobs.fleet import start_fleet
from clawtree.jobs.plan import prepare
from clawtree.jobs.sandbox_nodes import share_out
from tests.support.commands import alive, named, wait_until
from tests.support.rollouts import COIN_CHECKER, write_task


def test_nodes_take_rollouts_as_far_as_they_have_room():
    assert share_out({"a": 14, "full": -1, "c": 14, "d": 4}, 20) == {"a": 14, "c": 6}


@contextmanager
def second_node():
    address = ray.get_runtime_context().gcs_address
    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    options = RayParams(
        gcs_address=address, node_ip_address="127.0.0.1", num_cpus=4, object_store_memory=10**8, **ports
    )
    node = Node(options, head=False, shutdown_at_exit=False, spawn_reaper=False)
    try:
        yield
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=True)


@pytest.mark.slow
def test_a_run_asks_for_sandbox_nodes_uses_one_that_starts_late_and_outlives_it_and_a_hang(
    tmp_path, tiny_model, monkeypatch, caplog
):
    start = ray.init
    monkeypatch.setattr(ray, "init", lambda **options: start(num_cpus=0, **options))
    groups = [{"resources": {"CPU": 4}, "max_count": 5}, {"resources": {"CPU": 96, "GPU": 8}, "max_count": 1}]
    monkeypatch.setattr(gpus.state, "get_cluster_config", lambda: ClusterConfig(node_group_configs=groups))
    write_task(tmp_path / "task", COIN_CHECKER)
    words = [f"model={tiny_model}", f"tasks={tmp_path}/task", f"run.dir={tmp_path}/run", "rollouts.concurrency=12"]
    settings = load_settings(
        None, [*words, "device=cpu", "rollouts.cpus=0.5", "sampling.max_tokens=4", "harness.max_turns=1"]
    )

    def reservations():
        return sorted(group["state"] for group in ray.util.placement_group_table().values())

    with ray_cluster(RaySettings(dashboard=False)), prepare("eval", settings) as plan, ExitStack() as nodes:
        with start_fleet(plan) as fleet:
            buffer = fleet.start_rollouts(fleet.start_proxy(fleet.start_engines()))
            assert reservations() == ["PENDING"] * 2
            nodes.enter_context(second_node())
            fleet.monitor.wait(buffer.submit("evaluate", plan.tasks, 3, 0), "evaluating", timeout_s=120)
            assert reservations() == ["CREATED", "PENDING"]
            nodes.close()
            nodes.enter_context(second_node())
            fleet.monitor.wait(buffer.submit("evaluate", plan.tasks, 6, 0), "evaluating", timeout_s=120)
            monkeypatch.setattr(crews, "MAX_SILENCE_S", 3)
            frozen = named(psutil.Process().children(recursive=True), "Harness")
            for process in frozen:
                process.suspend()
            scoring = buffer.submit("evaluate", plan.tasks, 9, 0)
            fleet.monitor.wait(scoring, "evaluating", timeout_s=120)
            wait_until(lambda: not alive(frozen), 60)
            assert "stopped answering" in caplog.text
        wait_until(lambda: reservations() == ["REMOVED"] * 2, 30)
    assert sorted(rollout.member for rollout in read_rollouts(tmp_path / "run") if not rollout.fault) == list(range(9))
