"""The proxy on Ray Serve. Clients go straight to a replica's own port, past Serve's HTTP proxy."""

import logging
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client

from clawtree.core.errors import ClawtreeError
from clawtree.proxy.admin import ProxyAddress, Replica
from clawtree.proxy.admin_routes import AdminRoutes, Store
from clawtree.proxy.app import ProxyApp
from clawtree.proxy.session import Backend
from clawtree.proxy.sessions import Sessions
from clawtree.proxy.settings import ProxySettings

SERVE_ENV = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "0",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",
}
"""For Serve's controller and the replicas."""
START_TIMEOUT_S = 1800
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Public:
    """For `clawtree serve`, whose clients are the user's own."""

    key: str = field(repr=False)
    admin_key: str = field(repr=False)
    store: Store


class Proxy:
    def __init__(
        self, backend: Callable[[], Backend], settings: ProxySettings, model: str, admin_key: str, public: Public | None
    ) -> None:
        if ray.util.get_node_ip_address() == _LOOPBACK:
            _keep_grpc_on_loopback()
        sessions = Sessions(backend(), settings.reply_timeout_s, public.key if public else None)
        admin = AdminRoutes(sessions, admin_key, public.store if public else None)
        self._proxy = ProxyApp(sessions, admin, model, settings.max_body_mb)

    def __serve_build_asgi_app__(self) -> ProxyApp:
        return self._proxy


def _keep_grpc_on_loopback() -> None:
    """Serve opens a gRPC port on all interfaces in every replica, and has no setting for it."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, f"{_LOOPBACK}:0")


@contextmanager
def deploy_proxy(
    name: str,
    backend: Callable[[], Backend],
    settings: ProxySettings,
    model: str,
    public: Public | None,
    on_wait: Callable[[], None],
) -> Iterator[ProxyAddress]:
    """`backend` is called in each replica. A public proxy's routes have no prefix, as outside clients expect."""
    admin_key, prefix = (public.admin_key, "") if public else (secrets.token_hex(24), f"/{name}")
    environment = {"env_vars": SERVE_ENV}
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    host = _LOOPBACK if ray.util.get_node_ip_address() == _LOOPBACK else "0.0.0.0"
    with socket.create_server((_LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    logging.getLogger("ray.serve").addFilter(_is_warning)
    serve.start(
        proxy_location="HeadOnly",
        http_options={"host": host, "port": port, "keep_alive_timeout_s": 3600},
        logging_config=quiet,
        controller_options={"runtime_env": environment},
    )
    deployment: Any = serve.deployment(
        name="Proxy",
        num_replicas=settings.replicas,
        max_ongoing_requests=100_000,
        ray_actor_options={"num_cpus": 0, "runtime_env": environment},
        health_check_timeout_s=300,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=5,
        logging_config=quiet,
    )(serve.ingress()(Proxy))
    application = deployment.bind(backend, settings, model, admin_key, public)
    try:
        serve.run_many([serve.RunTarget(application, name, prefix or "/")], wait_for_applications_running=False)
        yield ProxyAddress(_find_replicas(name, settings.replicas, on_wait), prefix, admin_key)
    finally:
        serve.delete(name, _blocking=False)


@contextmanager
def leaving_serve_as_found(own: str) -> Iterator[None]:
    """On a shared cluster, stop a Serve that was started within the context, unless others have begun to use it."""
    was_running = _get_global_client(raise_if_no_controller_running=False) is not None
    try:
        yield
    finally:
        others = (app for name, app in serve.status().applications.items() if name != own)
        if not was_running and all(app.status == "DELETING" for app in others):
            serve.shutdown()


def _is_warning(record: logging.LogRecord) -> bool:
    """Serve resets its logger's level, and its notices name an address that is not the one to use."""
    return record.levelno >= logging.WARNING


def _find_replicas(name: str, count: int, on_wait: Callable[[], None]) -> list[Replica]:
    client: Any = _get_global_client()
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        on_wait()
        application = serve.status().applications[name]
        if application.status == "DEPLOY_FAILED":
            cause = application.deployments["Proxy"].message.strip().rpartition("\n")[2]
            raise ClawtreeError(f"the proxy could not start: {cause}")
        if application.status == "RUNNING":
            groups: Any = ray.get(client._controller.get_target_groups.remote(name), timeout=START_TIMEOUT_S)
            targets = [target for group in groups for target in group.targets]
            if not all(target.name.startswith("SERVE_REPLICA") for target in targets):
                raise ClawtreeError(
                    "Ray Serve already runs on this cluster without direct ingress; run `serve shutdown`, "
                    "or start it with RAY_SERVE_THROUGHPUT_OPTIMIZED=1"
                )
            if len(targets) == count:
                return [(target.ip, target.port) for target in targets]
        time.sleep(0.3)
    raise ClawtreeError(f"the proxy did not start within {START_TIMEOUT_S} s; see Serve's page in the Ray dashboard")
