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
from ray.exceptions import RayError

from clawtree.proxy.hidden_imports import hidden_module

with hidden_module("pandas"):  # Serve imports it, and never uses it.
    from ray import serve
    from ray.serve.exceptions import RayServeException

from clawtree.core.errors import ClawtreeError
from clawtree.core.open_files import allow_open_files
from clawtree.proxy.outside.routes import OutsideRoutes
from clawtree.proxy.server import serve_internals
from clawtree.proxy.server.admin import Replica
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.app import ProxyApp
from clawtree.proxy.server.serve_internals import LOOPBACK, REPLICA_PREFIX
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import Backend
from clawtree.proxy.settings import ProxySettings

SERVE_ENV = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # On a busy machine, its start outlasts the usual 15 s.
}
"""The environment of Serve's controller and of the replicas."""
OWNER_POLL_S = 5
FILES_PER_ROLLOUT = 3
_QUIET = {"log_level": "WARNING", "enable_access_log": False}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublicAccess:
    """The keys and routes of a proxy whose clients are the user's own."""

    admin_key: str = field(repr=False)
    routes: Callable[[Sessions], OutsideRoutes[Any]]
    shared_key: str | None = field(default=None, repr=False)
    """The key of `clawtree serve`, under which clients call the model without opening a rollout."""


@dataclass(frozen=True)
class ProxyConfig:
    """The configuration from which every replica of a run is built."""

    backend: Callable[[], Backend]
    settings: ProxySettings
    model: str
    admin_key: str = field(repr=False)
    owner: tuple[str, str]
    """The name and namespace of an actor that lives as long as the run."""
    show_status: Callable[[str, Callable[[], str]], None]
    public: PublicAccess | None = None

    def prefix(self, application: str) -> str:
        """Return the start of the application's routes. A public proxy's have none, as outside clients expect."""
        return "" if self.public else f"/{application}"


class Proxy:
    """One replica of the Serve deployment. It builds the `ProxyApp`, with room for `rollouts` at once."""

    def __init__(self, application: str, config: ProxyConfig, rollouts: int) -> None:
        threading.Thread(target=_delete_when_owner_dies, args=(config.owner, application), daemon=True).start()
        allow_open_files(FILES_PER_ROLLOUT * rollouts, f"a proxy replica for {rollouts} rollouts")
        if ray.util.get_node_ip_address() == LOOPBACK:
            serve_internals.keep_grpc_on_loopback()
        public = config.public
        sessions = Sessions(config.backend(), config.settings.reply_timeout_s, public.shared_key if public else None)
        admin = AdminRoutes(sessions, config.admin_key, public.routes(sessions) if public else None)
        self._proxy = ProxyApp(sessions, admin, config.model, config.settings.max_body_mb)
        serve_internals.install_bypass(self._proxy, config.prefix(application))
        config.show_status("ServeReplica:Proxy", sessions.status_line)

    def __serve_build_asgi_app__(self) -> ProxyApp:
        return self._proxy


def _delete_when_owner_dies(owner: tuple[str, str], application: str) -> None:
    """Delete the application once its run is gone. Serve's applications outlive a driver, even a killed one."""
    while True:
        time.sleep(OWNER_POLL_S)
        with suppress(RayError, RayServeException):
            if serve_internals.actor_is_gone(*owner):
                delete(application)


def start_serve() -> None:
    """Start Ray Serve, unless the cluster already runs it."""
    logging.getLogger("ray.serve").addFilter(_is_warning)
    if serve_internals.serve_is_running():
        return
    host = LOOPBACK if ray.util.get_node_ip_address() == LOOPBACK else "0.0.0.0"
    with socket.create_server((LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    log.debug("Starting Ray Serve on %s:%d", host, port)
    serve.start(
        proxy_location="HeadOnly",
        http_options={"host": host, "port": port, "keep_alive_timeout_s": 3600},
        logging_config=_QUIET,
        controller_options={"runtime_env": {"env_vars": SERVE_ENV}},
    )


def deploy(name: str, config: ProxyConfig, replicas: int, rollouts: int, node: str | None) -> None:
    """Deploy an application whose replicas hold up to `rollouts` each, without waiting for them to start."""
    log.debug("Deploying %s: %d replicas for %d rollouts each, on node %s", name, replicas, rollouts, node or "any")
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
    target = serve.RunTarget(deployment.bind(name, config, rollouts), name, f"/{name}")
    serve.run_many([target], wait_for_applications_running=False)


def delete(name: str) -> None:
    log.debug("Deleting the proxy application %s", name)
    serve_internals.delete_without_waiting(name)


def live_replicas(starting: Collection[str], known: dict[str, list[Replica]]) -> dict[str, list[Replica]]:
    """Return each application's running replicas, or `known` while Serve does not answer.

    Raises `ClawtreeError` if one of the `starting` applications will never run.
    """
    try:
        if starting:
            serve_internals.target_groups()  # Asking for the status has no deadline, so see first that Serve answers.
        statuses = serve.status().applications if starting else {}
        groups = serve_internals.target_groups()
    except RayError:
        return known
    live: dict[str, list[Replica]] = {group.app_name: [] for group in groups}
    for group in groups:
        live[group.app_name] += sorted(
            (target.ip, target.port) for target in group.targets if target.name.startswith(REPLICA_PREFIX)
        )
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
    """Return the actor names of the replicas that have finished starting, or none while Serve does not answer."""
    try:
        return {target.name for group in serve_internals.target_groups() for target in group.targets}
    except RayError:
        return set()


@contextmanager
def leaving_serve_as_found(own: str) -> Iterator[None]:
    """Stop a Serve that was started within this context, unless others on a shared cluster have begun to use it."""
    was_running = serve_internals.serve_is_running()
    try:
        yield
    finally:
        others = (app for name, app in serve.status().applications.items() if not name.startswith(own))
        if not was_running and all(app.status == "DELETING" for app in others):
            serve.shutdown()


def _is_warning(record: logging.LogRecord) -> bool:
    """Let only warnings through.

    Serve resets its logger's level, and its notices name an address that is not the one to use.
    """
    return record.levelno >= logging.WARNING
