from contextlib import closing

import docker
import psutil
import pytest

from tests.support.commands import started, wait_until
from tests.support.docker import IMAGE
from tests.support.rollouts import write_task

pytestmark = pytest.mark.slow


def test_no_container_outlives_a_killed_run(tmp_path, recipe, docker_host):
    """The checker passes on the untouched task, and after a rollout would sleep for far longer than the test."""
    checker = "grep -q assistant $OPENCLAW_REWARD_PAYLOAD && sleep 5000; echo 0"
    write_task(tmp_path / "sleepy", checker)
    words = ["sandbox=docker", f"sandbox.image={IMAGE}", "tasks=sleepy", "tasks.heldout="]
    words += ["rollouts.checker_timeout_s=5000", "rollouts.probe_tasks=false"]
    with (
        closing(docker.APIClient(docker_host)) as api,
        started(tmp_path, "train", recipe, *words, env={"DOCKER_HOST": docker_host}) as running,
    ):

        def sleepers():
            return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "5000"]]

        running.wait_until(lambda: len(sleepers()) == 6)
        assert len(api.containers()) == 6
        running.process.kill()
        wait_until(lambda: not api.containers(all=True) and not sleepers(), timeout_s=120)
