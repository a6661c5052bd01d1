"""Model calls go from a replica's HTTP server straight to the application.

Serve's bookkeeping for a request (two tasks, a queue, ids and metrics) is a large part of a call's CPU, and Serve has
no setting to leave it out. Every other route, its own health checks included, still passes through it.
"""

import logging
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

log = logging.getLogger("ray.serve")


def take_shortcut(app: ASGIApp, prefix: str) -> None:
    """Call it in a replica's constructor, after which Serve starts the server."""
    from ray.serve._private import replica

    def start_server(through_serve: ASGIApp, *arguments: Any, **options: Any) -> Any:
        return start(with_shortcut(app, prefix, through_serve), *arguments, **options)

    start, replica.start_asgi_http_server = replica.start_asgi_http_server, start_server  # type: ignore[assignment]


def with_shortcut(app: ASGIApp, prefix: str, through_serve: ASGIApp) -> ASGIApp:
    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(f"{prefix}/v1"):
            return await through_serve(scope, receive, send)
        try:
            await app({**scope, "root_path": prefix}, receive, send)
        except Exception:
            log.exception("A model call failed")  # Serve silences the server's own log.
            raise

    return route
