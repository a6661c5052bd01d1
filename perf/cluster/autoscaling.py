"""A head with no workers on this machine's loopback, under Ray's real autoscaler, with cluster.yaml's node types.

Only the cloud is simulated: Ray's provider for tests starts each node as a raylet that claims its type's resources.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
import yaml
from huggingface_hub.constants import HF_HUB_CACHE
from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)

from clawtree.actors.runtime.agent_ports import reserved_agent_ports
from clawtree.actors.runtime.cluster import token_environment
from clawtree.actors.runtime.ray_folder import LOOPBACK_ENV, QUIET_ENV
from clawtree.actors.runtime.ray_internals import passed_to_ray_init
from clawtree.actors.runtime.temp_folders import private_folder
from clawtree.core.storage.disk import cache_folder
from clawtree.jobs.launch.autoscaler import running_nodes
from tests.support.commands import free_port, wait_until

ROOT = Path(__file__).parents[2]
IDLE_TIMEOUT_S = 10
WORKER_STORE_BYTES = 80 << 20
_AUTOSCALED = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    "RAY_NODE_TYPE_NAME": FAKE_HEAD_NODE_TYPE,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    # Each node would start a Python process for every CPU that it claims.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


class Cloud(FakeMultiNodeProvider):
    """A cloud that has no capacity for the node types that the file `sold_out` names."""

    def create_node_with_resources_and_labels(
        self, node_config: Any, tags: dict[str, str], count: int, *rest: Any
    ) -> None:
        sold_out = Path(self.provider_config["sold_out"])
        if tags["ray-user-node-type"] in sold_out.read_text().split():
            raise RuntimeError("InsufficientInstanceCapacity")
        for _ in range(count):
            with reserved_agent_ports() as ports, passed_to_ray_init(ports):
                super().create_node_with_resources_and_labels(node_config, tags, 1, *rest)


class AutoscalingCluster:
    """The address and the worker nodes of a running autoscaled cluster."""

    def __init__(self, address: str, home: Path) -> None:
        self.address = address
        self.sold_out = home / "sold_out"
        """The file that names the node types which cannot start."""

    def workers(self) -> dict[str, Any]:
        """Return the resources of each running worker node, by its id."""
        return {node: resources for node, resources in running_nodes().items() if node != FAKE_HEAD_NODE_ID}


def autoscaling_config(address: str, sold_out: Path) -> dict[str, Any]:
    """Return cluster.yaml's node types and limits, without the cloud's own fields."""
    shipped = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    node_types = {}
    for name, node_type in shipped["available_node_types"].items():
        if name == shipped["head_node_type"]:
            node_types[FAKE_HEAD_NODE_TYPE] = node_type | {"node_config": {}, "max_workers": 0}
        else:
            resources = node_type["resources"] | {"object_store_memory": WORKER_STORE_BYTES}
            node_types[name] = node_type | {"node_config": {}, "resources": resources}
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    return {
        "cluster_name": shipped["cluster_name"],
        "max_workers": shipped["max_workers"],
        "upscaling_speed": shipped.get("upscaling_speed", 1.0),
        "idle_timeout_minutes": IDLE_TIMEOUT_S / 60,
        "provider": {
            "type": "external",
            "module": f"{__name__}.Cloud",
            "gcs_address": address,
            "head_node_id": FAKE_HEAD_NODE_ID,
            "sold_out": str(sold_out),
            **dict.fromkeys(switches, True),
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": node_types,
        "file_mounts_sync_continuously": False,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        **{f"{key}_commands": [] for key in commands},
    }


@contextmanager
def autoscaling_cluster() -> Iterator[AutoscalingCluster]:
    """Start the head, and join it. Programs that start within the context can join it too."""
    home = private_folder(Path("/tmp"))  # Ray's socket paths must be short.
    port = free_port()
    cluster = AutoscalingCluster(f"127.0.0.1:{port}", home)
    cluster.sold_out.touch()
    # `ray up` puts it here too. Without this file, Ray asks the clouds' metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(autoscaling_config(cluster.address, cluster.sold_out)))
    with (
        patch.dict(os.environ, QUIET_ENV | LOOPBACK_ENV | token_environment(home)),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        head = _start_head(home, port)
        try:
            wait_until(lambda: head.poll() is not None or "Ray runtime started" in (home / "head.log").read_text())
            if head.poll() is not None:
                raise RuntimeError(f"the head did not start: {(home / 'head.log').read_text()[-3000:]}")
            ray.init(address=cluster.address, log_to_driver=False, logging_level="ERROR")
            yield cluster
        finally:
            ray.shutdown()
            _kill_all_of(home)
            head.wait()
            shutil.rmtree(home, ignore_errors=True)


def _start_head(home: Path, port: int) -> subprocess.Popen[bytes]:
    caches = {"HF_HUB_CACHE": HF_HUB_CACHE, "CLAWTREE_CACHE": str(cache_folder())}
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    own = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    command = [str(Path(sys.executable).with_name("ray")), "start", "--head", "--block", f"--port={port}"]
    command += ["--num-cpus=0", f"--object-store-memory={1 << 30}", "--autoscaling-config=~/ray_bootstrap_config.yaml"]
    command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
    command += [f"--ray-client-server-port={free_port()}"]
    command += ["--min-worker-port=0", "--max-worker-port=0"]
    agent_ports = ("dashboard-agent-listen", "dashboard-agent-grpc", "runtime-env-agent", "metrics-export")
    command += [f"--{name}-port={free_port()}" for name in agent_ports]
    with (home / "head.log").open("wb") as log:
        return subprocess.Popen(command, env=os.environ | _AUTOSCALED | caches | own, stdout=log, stderr=log)


def _kill_all_of(home: Path) -> None:
    """Kill the processes that were started with this private folder, also those that have lost their parents."""
    own = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RAY_TMPDIR") == str(home):
                own += [process, *process.children(recursive=True)]
    for process in own:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(own, timeout=10)
