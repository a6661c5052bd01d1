"""clusters/kuberay.yaml, as far as Ray and Clawtree read it."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.kuberay.utils import parse_quantity

from clawtree.actors.runtime.ray_folder import LOOPBACK_ENV, QUIET_ENV
from clawtree.cli.arguments import settings_from
from clawtree.core.storage.checkpoints import last_checkpoint
from clawtree.jobs.launch.autoscaler import Autoscaler
from tests.support.commands import metrics, wait_until
from tests.support.paths import ROOT

JOB = yaml.safe_load((ROOT / "clusters/kuberay.yaml").read_text())["spec"]
CLUSTER = JOB["rayClusterSpec"]
GROUPS = {"head": CLUSTER["headGroupSpec"]} | {group["groupName"]: group for group in CLUSTER["workerGroupSpecs"]}
PODS = {name: group["template"]["spec"] for name, group in GROUPS.items()}
CONTAINERS = {name: pod["containers"][0] for name, pod in PODS.items()}


def volume_at(group, path):
    (name,) = (mount["name"] for mount in CONTAINERS[group]["volumeMounts"] if path.is_relative_to(mount["mountPath"]))
    return next(volume for volume in PODS[group]["volumes"] if volume["name"] == name)


def hook(group):
    return CONTAINERS[group]["lifecycle"]["preStop"]["exec"]["command"]


def test_rays_autoscaler_reads_a_head_without_cpus_and_two_groups_that_start_from_none():
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "n", "namespace": "n"}, "spec": CLUSTER})
    types = {
        name: (kind["resources"]["CPU"], kind["resources"]["GPU"], kind["min_workers"], kind["max_workers"])
        for name, kind in config["available_node_types"].items()
    }
    assert types == {"headgroup": (0, 0, 0, 0), "sandboxes": (30, 0, 0, 8), "gpus": (0, 8, 0, 3)}
    autoscaler = Autoscaler.from_config(config)
    assert (len(autoscaler.startable("CPU")), len(autoscaler.startable("GPU"))) == (8, 3)
    assert CLUSTER["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]


def test_the_entry_point_joins_the_cluster_and_keeps_its_run_on_the_claim():
    program, command, *words = shlex.split(JOB["entrypoint"])
    settings = settings_from(words)
    assert (program, command, settings.ray.address) == ("clawtree", "train", "auto")
    for path in (settings.run.dir, settings.tasks.source):
        assert "persistentVolumeClaim" in volume_at("head", Path(path))


@pytest.mark.parametrize("group", GROUPS)
def test_the_object_store_fits_in_shared_memory_and_with_rays_memory_in_the_pod(group):
    start = GROUPS[group]["rayStartParams"]
    object_store = int(start["object-store-memory"])
    assert object_store < parse_quantity(volume_at(group, Path("/dev/shm"))["emptyDir"]["sizeLimit"])
    assert object_store + int(start.get("memory", 0)) < parse_quantity(
        CONTAINERS[group]["resources"]["limits"]["memory"]
    )


@contextmanager
def head_pod(folder):
    """Ray as the head's container starts it, but small and with CPUs. Yield what starts a command beside it."""
    variables = (
        os.environ | QUIET_ENV | LOOPBACK_ENV | {each["name"]: each["value"] for each in CONTAINERS["head"]["env"]}
    )
    variables |= {"HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "test", "RAY_ADDRESS": "127.0.0.1:6379"}
    variables |= {"FQ_RAY_IP": "127.0.0.1", "RAY_TMPDIR": "/run"}
    (before,) = CONTAINERS["head"]["args"]
    start = "ray start --head --block --num-cpus=2 --object-store-memory=200000000"
    script = f"ip link set lo up && mount -t tmpfs tmpfs /run && {before} && {start}; exit"
    namespaces = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with subprocess.Popen([*namespaces, "bash", "-c", script], env=variables, cwd=folder) as unshare:
        try:
            wait_until(lambda: psutil.Process(unshare.pid).children())
            (first,) = psutil.Process(unshare.pid).children()
            wait_until(Path(f"/proc/{first.pid}/root/run/ray/ray_current_cluster").exists)
            enter = ["nsenter", f"--target={first.pid}", "--all", "--wd"]
            yield lambda *words: subprocess.Popen([*enter, *words], env=variables)
        finally:
            unshare.kill()


@pytest.mark.long
def test_an_evicted_pod_and_a_deleted_job_both_save_and_the_eviction_fails_the_job(tmp_path, recipe):
    run = tmp_path / "runs/tiny"
    words = ["clawtree", "train", recipe, "steps=100000", "run.checkpoint_every=100000", "tasks.heldout="]

    def finish(process):
        assert process.wait(300) == 0

    def train_two_steps(name):
        """Return the submitter, which follows the job as KubeRay's does."""
        trained = len(metrics(run))
        submitter = start("ray", "job", "submit", f"--submission-id={name}", "--", *words, "ray.address=auto")
        wait_until(lambda: submitter.poll() is not None or len(metrics(run)) >= trained + 2)
        assert submitter.poll() is None
        return submitter

    with head_pod(tmp_path) as start:
        finish(start(*hook("gpus")))  # It is idle.

        submitter = train_two_steps("evicted")
        finish(start(*hook("gpus")))
        saved = last_checkpoint(run).step
        assert (submitter.wait(300), len(metrics(run))) == (1, saved)  # KubeRay tries a failed job again.

        # KubeRay stops the job, and then deletes all pods at once.
        train_two_steps("deleted")
        finish(start("ray", "job", "stop", "--no-wait", "deleted"))
        for process in [start(*hook("head")), start(*hook("gpus"))]:
            finish(process)
        assert [line["step"] for line in metrics(run)] == list(range(1, last_checkpoint(run).step + 1))
        assert last_checkpoint(run).step >= saved + 2
