"""Every use of Ray Serve's internals, and both of the proxy's patches to Serve.

None of this is public API, so pyproject.toml holds Ray to the minor release `TESTED_RAY`. To move to another, read
each function here against Serve's source, and run tests/proxy/server/test_serve_internals.py.

Serve's private modules are imported where they are used, since only a replica patches them.
"""

import logging
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp, Receive, Scope, Send

from clawtree.proxy.server.connection import OneWriteProtocol

TESTED_RAY = "2.61"
CONTROLLER = "SERVE_CONTROLLER_ACTOR"
"""The name of Serve's controller actor in Ray."""
REPLICA_PREFIX = "SERVE_REPLICA::"
"""The start of a replica's actor name. The name of its application follows."""
CONTROLLER_TIMEOUT_S = 10
LOOPBACK = "127.0.0.1"
_OWN_ROUTES = "/-/"

log = logging.getLogger("ray.serve")


def install_bypass(app: ASGIApp, prefix: str) -> None:
    """Patch Serve so that requests go from this replica's HTTP server straight to `app`.

    Serve's bookkeeping for a request (two tasks, a queue, ids and metrics) is a large part of a call's CPU time, and
    Serve has no setting to leave it out. Only its own health checks still pass through it, so Serve's request metrics
    count none of the proxy's. Call this in the replica's constructor, before Serve starts the server.
    """
    from ray.serve._private import replica

    original = replica.start_asgi_http_server

    async def start_server(through_serve: ASGIApp, *arguments: Any, **options: Any) -> Any:
        task, server = await original(with_bypass(app, prefix, through_serve), *arguments, **options)
        server.config.http = OneWriteProtocol  # The task has not run yet, so uvicorn has not read these.
        server.config.proxy_headers = False
        return task, server

    replica.start_asgi_http_server = start_server  # type: ignore[assignment]


def with_bypass(app: ASGIApp, prefix: str, through_serve: ASGIApp) -> ASGIApp:
    """Return an application that sends the routes under `prefix` to `app`, and all others through Serve.

    A public proxy has no prefix, so there Serve keeps only its own routes.
    """

    def is_bypassed(path: str) -> bool:
        return path.startswith(f"{prefix}/") if prefix else not path.startswith(_OWN_ROUTES)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_bypassed(scope["path"]):
            return await through_serve(scope, receive, send)
        try:
            await app({**scope, "root_path": prefix}, receive, send)
        except Exception:
            log.exception("A request failed")  # Serve silences the server's own log.
            raise

    return route


def keep_grpc_on_loopback() -> None:
    """Patch Serve to bind this replica's gRPC port to loopback. It binds all interfaces, and has no setting for it."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, f"{LOOPBACK}:0")


def serve_is_running() -> bool:
    return _get_global_client(raise_if_no_controller_running=False) is not None


def target_groups() -> Any:
    """Ask Serve's controller for each application's running replicas, with their own addresses and ports."""
    client: Any = _get_global_client()
    return ray.get(client._controller.get_target_groups.remote(), timeout=CONTROLLER_TIMEOUT_S)


def delete_without_waiting(application: str) -> None:
    serve.delete(application, _blocking=False)


def actor_is_gone(name: str, namespace: str) -> bool:
    """Return whether Ray is sure that no actor has this name. Only the error's text tells that from a time-out."""
    try:
        ray.get_actor(name, namespace)
    except ValueError as error:
        return "Failed to look up actor" in str(error)
    return False
