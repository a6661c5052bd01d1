"""The proxy on Ray Serve. Clients go straight to a replica's own port, past Serve's HTTP proxy."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException

from clawtree.core.errors import ClawtreeError
from clawtree.core.open_files import allow_open_files
from clawtree.proxy.server.admin import Replica
from clawtree.proxy.server.admin_routes import AdminRoutes, Store
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.server.serve_bypass import take_shortcut
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import Backend
from clawtree.proxy.settings import ProxySettings

SERVE_ENV = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # On a busy machine, its start outlasts the usual 15 s.
}
"""For Serve's controller and the replicas."""
CONTROLLER = "SERVE_CONTROLLER_ACTOR"
REPLICA_PREFIX = "SERVE_REPLICA::"
"""The names of Serve's actors in Ray. A replica's goes on with its application's."""
CONTROLLER_TIMEOUT_S = 10
OWNER_POLL_S = 5
FILES_PER_ROLLOUT = 3
_QUIET = {"log_level": "WARNING", "enable_access_log": False}
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ServeAuth:
    """For `clawtree serve`, whose clients are the user's own."""

    key: str = field(repr=False)
    admin_key: str = field(repr=False)
    store: Store


@dataclass(frozen=True)
class ProxyConfig:
    """What every replica of a run is made from."""

    backend: Callable[[], Backend]
    settings: ProxySettings
    model: str
    admin_key: str = field(repr=False)
    owner: tuple[str, str]
    """The name and namespace of an actor that lives as long as the run."""
    show_status: Callable[[str, Callable[[], str]], None]
    public: ServeAuth | None = None

    def prefix(self, application: str) -> str:
        """A public proxy's routes have none, as outside clients expect."""
        return "" if self.public else f"/{application}"


class Proxy:
    def __init__(self, application: str, config: ProxyConfig, rollouts: int) -> None:
        threading.Thread(target=_leave_with, args=(config.owner, application), daemon=True).start()
        allow_open_files(FILES_PER_ROLLOUT * rollouts, f"a proxy replica for {rollouts} rollouts")
        if ray.util.get_node_ip_address() == _LOOPBACK:
            _keep_grpc_on_loopback()
        settings, public = config.settings, config.public
        sessions = Sessions(config.backend(), settings.reply_timeout_s, public.key if public else None)
        admin = AdminRoutes(sessions, config.admin_key, public.store if public else None)
        self._proxy = ProxyApp(sessions, admin, config.model, settings.max_body_mb)
        take_shortcut(self._proxy, config.prefix(application))
        config.show_status("ServeReplica:Proxy", sessions.status_line)

    def __serve_build_asgi_app__(self) -> ProxyApp:
        return self._proxy


def _leave_with(owner: tuple[str, str], application: str) -> None:
    """Serve's applications outlive the program that made them, also when that is killed."""
    while True:
        time.sleep(OWNER_POLL_S)
        with suppress(RayError, RayServeException):
            try:
                ray.get_actor(*owner)
            except ValueError as error:
                if "Failed to look up actor" in str(error):  # Not a time-out.
                    delete(application)


def _keep_grpc_on_loopback() -> None:
    """Serve opens a gRPC port on all interfaces in every replica, and has no setting for it."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, f"{_LOOPBACK}:0")


def start_serve() -> None:
    logging.getLogger("ray.serve").addFilter(_is_warning)
    if _serve_runs():
        return
    host = _LOOPBACK if ray.util.get_node_ip_address() == _LOOPBACK else "0.0.0.0"
    with socket.create_server((_LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    serve.start(
        proxy_location="HeadOnly",
        http_options={"host": host, "port": port, "keep_alive_timeout_s": 3600},
        logging_config=_QUIET,
        controller_options={"runtime_env": {"env_vars": SERVE_ENV}},
    )


def deploy(name: str, config: ProxyConfig, replicas: int, rollouts: int, node: str | None) -> None:
    """It does not wait for the replicas, which hold up to `rollouts` each."""
    place = {"label_selector": {"ray.io/node-id": node}} if node else {}
    deployment: Any = serve.deployment(
        name="Proxy",
        num_replicas=replicas,
        max_ongoing_requests=100_000,
        ray_actor_options={"num_cpus": 0, "runtime_env": {"env_vars": SERVE_ENV}, **place},
        health_check_period_s=2,
        health_check_timeout_s=300,  # The run's watchdog comes first, and can tell a busy replica from a hung one.
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=5,
        logging_config=_QUIET,
    )(serve.ingress()(Proxy))
    target = serve.RunTarget(deployment.bind(name, config, rollouts), name, config.prefix(name) or "/")
    serve.run_many([target], wait_for_applications_running=False)


def delete(name: str) -> None:
    serve.delete(name, _blocking=False)


def live_replicas(starting: Collection[str], known: dict[str, list[Replica]]) -> dict[str, list[Replica]]:
    """By application, or as `known` while Serve does not answer. Raises if one of `starting` never will run."""
    try:
        if starting:
            _target_groups()  # Asking for the status has no deadline, so see first that Serve answers.
        statuses = serve.status().applications if starting else {}
        groups = _target_groups()
    except RayError:
        return known
    live: dict[str, list[Replica]] = {group.app_name: [] for group in groups}
    for group in groups:
        live[group.app_name] += sorted((t.ip, t.port) for t in group.targets if t.name.startswith(REPLICA_PREFIX))
    for name in statuses.keys() & starting:
        if statuses[name].status == "DEPLOY_FAILED":
            cause = statuses[name].deployments["Proxy"].message.strip().rpartition("\n")[2]
            raise ClawtreeError(f"the proxy could not start: {cause}")
        if statuses[name].status == "RUNNING" and name not in live:
            raise ClawtreeError(
                "Ray Serve already runs on this cluster without direct ingress; run `serve shutdown`, "
                "or start it with RAY_SERVE_THROUGHPUT_OPTIMIZED=1"
            )
    return live


def serving_replicas() -> set[str]:
    """The actor names of the replicas that have finished starting, or none while Serve does not answer."""
    try:
        return {target.name for group in _target_groups() for target in group.targets}
    except RayError:
        return set()


def _target_groups() -> Any:
    client: Any = _get_global_client()
    return ray.get(client._controller.get_target_groups.remote(), timeout=CONTROLLER_TIMEOUT_S)


@contextmanager
def leaving_serve_as_found(own: str) -> Iterator[None]:
    """On a shared cluster, stop a Serve that was started within the context, unless others have begun to use it."""
    was_running = _serve_runs()
    try:
        yield
    finally:
        others = (app for name, app in serve.status().applications.items() if not name.startswith(own))
        if not was_running and all(app.status == "DELETING" for app in others):
            serve.shutdown()


def _serve_runs() -> bool:
    return _get_global_client(raise_if_no_controller_running=False) is not None


def _is_warning(record: logging.LogRecord) -> bool:
    """Serve resets its logger's level, and its notices name an address that is not the one to use."""
    return record.levelno >= logging.WARNING
