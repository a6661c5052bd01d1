"""Every use of Ray Core's and its autoscaler's internals. Ray Serve's are in proxy/server/.

None of this has a public interface, so pyproject.toml holds Ray to the minor release `RAY_RELEASE`. Before raising
that, read each function here against the new source, and run the slow tests.
"""

import inspect
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private import ray_constants, services, state, utils
from ray._private.node import Node
from ray._private.parameter import RayParams as RayParams
from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port  # type: ignore[attr-defined]

RAY_RELEASE = "2.61"
HEAD_RESOURCE = "node:__internal_head__"
"""The resource that only the head node has."""
WORKERS_STARTING_AT_ONCE = 64
"""Ray allows one for each core, so two that wait for PyTorch's import would hold up all others."""
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def nodes_on_loopback() -> Iterator[None]:
    """Keep the ports of a Ray that this process starts on loopback. Ray read the variable for that at its import."""
    with _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def passed_to_ray_init(ports: Mapping[str, int]) -> Iterator[None]:
    """Make `ray.init`, which has no options for most of its agents' ports, start its node with these."""
    usual = services.start_raylet

    def start_raylet(*arguments: Any, **options: Any) -> Any:
        # The raylet has no flag for the HTTP port: it waits for the file that the agent writes.
        node = inspect.signature(usual).bind(*arguments, **options).arguments
        http_port = ports["dashboard_agent_listen_port"]
        persist_port(node["session_dir"], node["node_id"], DASHBOARD_AGENT_LISTEN_PORT_NAME, http_port)
        options.update(ports)
        return usual(*arguments, **options)

    with _replaced(services, "start_raylet", start_raylet):
        yield


@contextmanager
def without_idle_daemons(log_to_driver: bool) -> Iterator[None]:
    """Keep `ray.init` from starting the daemons that would have nothing to do.

    Without its pages, the dashboard's process only gathers usage reports. One machine needs no autoscaler, and the log
    monitor only feeds the driver.
    """
    idle = ["start_api_server", "start_monitor"]
    if not log_to_driver:
        idle.append("start_log_monitor")
    with ExitStack() as stack:
        for name in idle:
            stack.enter_context(_replaced(Node, name, lambda *arguments, **options: None))
        yield


@contextmanager
def workers_launched_by(launcher: Sequence[str]) -> Iterator[None]:
    """Make the raylet of `ray.init` put these words before the command of each Python worker."""
    usual = services.start_ray_process

    def edited(word: str) -> str:
        flag, _, value = word.partition("=")
        if flag == "--python_worker_command":
            return f"{flag}={subprocess.list2cmdline(launcher)} {value}"
        if flag == "--maximum_startup_concurrency":
            return f"{flag}={max(int(value), WORKERS_STARTING_AT_ONCE)}"
        return word

    def start_ray_process(command: list[str], *arguments: Any, **options: Any) -> Any:
        return usual([edited(word) for word in command], *arguments, **options)

    with _replaced(services, "start_ray_process", start_ray_process):
        yield


def dashboard_command(host: str, port: int) -> list[str]:
    """Return the command of the dashboard, for the Ray that this process has started without one."""
    node = ray._private.worker.global_worker.node
    flags = {
        "host": host,
        "port": port,
        "port-retries": 0,
        "gcs-address": node.gcs_address,
        "cluster-id-hex": node.cluster_id.hex(),
        "node-ip-address": node.node_ip_address,
        "temp-dir": node.get_temp_dir_path(),
        "session-dir": node.get_session_dir_path(),
        "log-dir": node.get_logs_dir_path(),
    }
    script = Path(services.RAY_PATH, "dashboard", "dashboard.py")
    return [sys.executable, str(script), *(f"--{name}={value}" for name, value in flags.items())]


def reread_config() -> None:
    """Have Ray's core read its variables again, after a fork has been given a worker's."""
    ray._raylet.Config.initialize("")  # type: ignore[attr-defined]


def keep_process_title() -> None:
    """Stop Ray from setting this worker's title back at each call."""
    ray._private.worker._changeproctitle = lambda *titles: nullcontext()  # type: ignore[assignment]


def set_process_title(title: str) -> None:
    ray._raylet.setproctitle(title)  # type: ignore[attr-defined]


def auth_headers() -> dict[str, str]:
    """Return the HTTP headers that the cluster's dashboard and agents ask for."""
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    return get_auth_headers_if_auth_enabled({})


def available_resources_per_node() -> dict[str, dict[str, float]]:
    """Return the resources that are not in use, by node id."""
    return state.available_resources_per_node()


def machine_resources() -> tuple[float, float]:
    """Return the MB of memory and the cores that Ray would offer on this machine, within any container's limits."""
    return utils.estimate_available_memory() / 2**20, utils.get_num_cpus(override_docker_cpu_warning=True)


def actor_record(handle: Any) -> dict[str, Any] | None:
    """Return what the head knows of an actor: its state, its node and its process id."""
    return state.actors(handle._actor_id.hex())


def autoscaling_config() -> dict[str, Any] | None:
    """Return the config of this cluster's autoscaler, or `None` if its size is fixed. It must run on the head."""
    session = ray.get_runtime_context().get_session_name()
    for process in psutil.process_iter(["cmdline", "uids"]):
        words = process.info["cmdline"] or []
        options = dict(word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
        path = options.get("--autoscaling-config")
        if path and session in options.get("--logs-dir", "") and process.info["uids"].real == os.getuid():
            return yaml.safe_load(Path(process.cwd(), Path(path).expanduser()).read_text())
    # KubeRay runs its autoscaler in a container of its own, and turns the head's off.
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

        return AutoscalingConfigProducer(os.environ["RAY_CLUSTER_NAME"], _POD_NAMESPACE.read_text())()
    return None


def failed_node_types() -> set[str]:
    """Return the node types that the autoscaler has failed to start. Only its second version tells."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    try:
        if not is_autoscaler_v2(fetch_from_server=True):  # Ray's cached answer may be of an earlier cluster.
            return set()
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
    except ray.exceptions.RpcError:  # A busy head must not end the run.
        return set()
    return {launch.ray_node_type_name for launch in status.failed_launches}
