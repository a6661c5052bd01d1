"""The viewer's HTTP server. It only reads, only under its token, and only if asked for this machine by name.

The token is the first part of every path, so the page's relative addresses all carry it. A cookie would also be sent
to every other port of this machine, and so to other users' servers.
"""

import hmac
import json
import logging
import secrets
import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from clawtree.cli.viewer.advantages import group_advantages
from clawtree.cli.viewer.comparison import comparison
from clawtree.cli.viewer.overview import facts, overview, status
from clawtree.cli.viewer.rollouts import one_group, one_rollout
from clawtree.cli.viewer.run import ViewedRun
from clawtree.cli.viewer.runs import RunSet
from clawtree.cli.viewer.tables.rollouts import rollout_table
from clawtree.cli.viewer.tables.tasks import task_table
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.images import read_image

_PAGE = Path(__file__).with_name("page")
_IMAGE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}
_OWN_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
"""Any other name may be a site's that points here (DNS rebinding). The port is free, since a tunnel may change it."""
_NO_TOKEN = "Open the whole address that `clawtree view` printed. It is new at each start."
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_SHUTDOWN_S = 2

Answer = Callable[[ViewedRun, Mapping[str, str]], Any]
"""A function from a run and a request's query to the JSON that answers it."""
_API: dict[str, Answer] = {
    "status": lambda run, _: status(run),
    "overview": overview,
    "table": rollout_table,
    "tasks": task_table,
    "rollout": lambda run, query: one_rollout(run, query.get("id", "")),
    "group": lambda run, query: one_group(run, query.get("id", ""), query.get("shown", "")),
    "advantages": lambda run, query: group_advantages(run, query.get("id", "")),
}

log = logging.getLogger(__name__)


class Viewer:
    """Serves runs and follows their logs, in threads of its own, for as long as it is open as a context manager."""

    def __init__(self, listener: socket.socket, runs: RunSet) -> None:
        self.port = listener.getsockname()[1]
        self.token = secrets.token_urlsafe(24)
        self._listener = listener
        self._runs = runs
        # An access log would hold the token.
        config = uvicorn.Config(
            self._app(), ws="none", lifespan="off", proxy_headers=False, access_log=False, log_config=None
        )
        self._server = uvicorn.Server(config)
        self._serving = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.token}/"

    def __enter__(self) -> Self:
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit it.
        self._listener.listen()  # From here on, a request waits for the server and is not refused.
        self._serving.start()
        if self._runs.is_single:
            self._runs.followed()
        return self

    def __exit__(self, *_: object) -> None:
        self._runs.stopped.set()
        self._server.should_exit = True
        self._serving.join(_SHUTDOWN_S)

    def wait(self) -> None:
        """Block until Ctrl-C."""
        self._runs.stopped.wait()

    def _app(self) -> Starlette:
        routes = [
            *(self._api_route(name, answer) for name, answer in _API.items()),
            Route("/api/runs", self._list_runs),
            Route("/api/comparison", lambda request: _json(comparison(self._runs, _query(request)))),
            Route("/image", self._image),
            Route("/favicon.ico", lambda _: Response(media_type="image/x-icon")),
            Mount("/", StaticFiles(directory=_PAGE, html=True)),
        ]
        middleware = [  # The outermost comes first.
            Middleware(BaseHTTPMiddleware, dispatch=_add_headers),
            Middleware(TrustedHostMiddleware, allowed_hosts=_OWN_HOSTS, www_redirect=False),
            Middleware(BaseHTTPMiddleware, dispatch=self._require_token),
            Middleware(BaseHTTPMiddleware, dispatch=_explain_errors),
        ]
        return Starlette(routes=[Mount(f"/{self.token}", routes=routes)], middleware=middleware)

    async def _require_token(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Refuse a path that does not begin with the token. Unlike the router, this compares in constant time."""
        given = request.scope["path"].removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return PlainTextResponse(_NO_TOKEN, HTTPStatus.FORBIDDEN)
        return await call_next(request)

    def _api_route(self, name: str, answer: Answer) -> Route:
        return Route(f"/api/{name}", lambda request: _json(answer(self._run_of(request), _query(request))))

    def _list_runs(self, _: Request) -> Response:
        """Answer with what changes in each run, or with nothing if there is only ever one."""
        return _json([] if self._runs.is_single else [[name, facts(run)] for name, run in self._runs.all().items()])

    def _image(self, request: Request) -> Response:
        data = read_image(self._run_of(request).path, request.query_params.get("hash", ""))
        kinds = (kind for start, kind in _IMAGE_TYPES.items() if data.startswith(start))
        return Response(data, media_type=next(kinds, "application/octet-stream"))

    def _run_of(self, request: Request) -> ViewedRun:
        return self._runs.followed(request.query_params.get("run", ""))


def _query(request: Request) -> dict[str, str]:
    """Return a request's query, without the filters that the page has cleared."""
    return {key: value for key, value in request.query_params.items() if value}


def _json(value: Any) -> Response:
    try:
        body = orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:  # An agent's file name in a warning need not be valid text.
        body = json.dumps(value, default=asdict).encode()
    return Response(body, media_type="application/json")


async def _add_headers(request: Request, call_next: RequestResponseEndpoint) -> Response:
    response = await call_next(request)
    response.headers.update(_SECURITY_HEADERS)
    is_image = response.headers.get("Content-Type", "").startswith("image/")
    response.headers["Cache-Control"] = "private, max-age=86400" if is_image else "no-store"
    return response


async def _explain_errors(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Answer an error in plain text, which the page shows."""
    try:
        return await call_next(request)
    except ClawtreeError as error:
        return PlainTextResponse(str(error).encode(errors="replace"), HTTPStatus.BAD_REQUEST)
    except Exception as error:
        log.warning("A page could not be shown: %r", error)
        message = f"this cannot be shown: {error!r}"
        return PlainTextResponse(message.encode(errors="replace"), HTTPStatus.INTERNAL_SERVER_ERROR)
