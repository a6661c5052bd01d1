import re
from contextlib import suppress

import psutil
import pytest
import ray

from clawtree.actors.runtime.hosting import submit
from clawtree.api import load_settings, read_rollouts
from clawtree.jobs.launch.run_actors import start_run_actors
from clawtree.jobs.plan.plan import prepare
from perf.cluster.autoscaling import autoscaling_cluster
from tests.support.commands import alive, named, wait_until
from tests.support.rollouts import COIN_CHECKER, write_task

pytestmark = pytest.mark.slow


def settings_of(tmp_path, model, *words):
    write_task(tmp_path / "task", COIN_CHECKER)
    own = [f"model={model}", f"tasks={tmp_path}/task", f"run.dir={tmp_path}/run", "ray.address=auto"]
    return load_settings(None, [*own, "sampling.max_tokens=4", "harness.max_turns=1", *words])


def reservations(state):
    groups = ray.util.placement_group_table().values()
    return sorted(name for group in groups if group["state"] == state for name in group["bundles"][0])


def kill_node(node):
    """As when its machine is lost."""
    (raylet,) = [
        process
        for process in psutil.Process().children(recursive=True)
        if alive([process]) and process.name() == "raylet" and f"--node_id={node}" in process.cmdline()
    ]
    for process in [raylet, *raylet.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_a_run_uses_a_node_that_starts_late_and_outlives_it_and_a_hang(tmp_path, tiny_model, caplog):
    words = ["device=cpu", "rollouts.concurrency=4", "rollouts.cpus=8", "run.hang_timeout_s=5"]
    settings = settings_of(tmp_path, tiny_model, *words)
    with autoscaling_cluster() as cluster, prepare("eval", settings) as plan:
        cluster.sold_out.write_text("sandboxes")
        with start_run_actors(plan) as run_actors:
            buffer = run_actors.start_rollouts(run_actors.start_proxy(run_actors.start_engines()))
            assert reservations("PENDING") == ["CPU"] and not cluster.workers()
            cluster.sold_out.write_text("")
            run_actors.supervisor.wait(submit(buffer.remote.evaluate, plan.tasks, 3, 0), "evaluating", timeout_s=240)
            (first,) = cluster.workers()
            kill_node(first)
            run_actors.supervisor.wait(submit(buffer.remote.evaluate, plan.tasks, 6, 0), "evaluating", timeout_s=240)
            assert len(cluster.workers()) == 1 and first not in cluster.workers()
            frozen = named(psutil.Process().children(recursive=True), "Harness")
            for process in frozen:
                process.suspend()
            run_actors.supervisor.wait(submit(buffer.remote.evaluate, plan.tasks, 9, 0), "evaluating", timeout_s=240)
            wait_until(lambda: not alive(frozen), 60)
            assert re.search(r"Harness-\d+ on .* is frozen; it is killed", caplog.text)
        wait_until(lambda: reservations("REMOVED") == ["CPU"], 30)
    assert sorted(rollout.member for rollout in read_rollouts(tmp_path / "run") if not rollout.fault) == list(range(9))


def test_sandbox_nodes_start_while_the_run_still_waits_for_its_gpus(tmp_path, tiny_model):
    class Seen(Exception):
        pass

    with autoscaling_cluster() as cluster, prepare("train", settings_of(tmp_path, tiny_model, "device=cuda")) as plan:
        cluster.sold_out.write_text("gpus")

        def look():
            if reservations("CREATED") == ["CPU"]:
                assert reservations("PENDING") == ["GPU"]
                raise Seen

        with pytest.raises(Seen), start_run_actors(plan) as run_actors:
            run_actors.supervisor.callbacks.append(look)
            run_actors.start_engines(trained=True)
        wait_until(lambda: reservations("REMOVED") == ["CPU", "GPU"], 30)
