"""The viewer's HTTP server. It answers only GET, only under its token, and only if asked for this machine by name.

The token is the first part of every path, so the page's relative addresses all carry it. A cookie would also be sent
to every other port of this machine, and so to other users' servers.
"""

import hmac
import logging
import re
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import orjson

from clawtree.cli.viewer.credit import group_credit
from clawtree.cli.viewer.curves import charts
from clawtree.cli.viewer.overview import status, totals
from clawtree.cli.viewer.rollouts import one_group, one_rollout
from clawtree.cli.viewer.run import ViewedRun
from clawtree.cli.viewer.table import table
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.images import read_image

_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_IMAGE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
"""Any other name may be a site's that points here. The port is free, since a tunnel may change it."""
_NO_TOKEN = "Open the whole address that `clawtree view` printed. It is new at each start."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_ROUTES: dict[str, Callable[[ViewedRun, Mapping[str, str]], Any]] = {
    "/api/status": lambda run, _: status(run),
    "/api/overview": lambda run, _: {"charts": charts(run), "totals": totals(run), "settings": run.config()},
    "/api/table": table,
    "/api/rollout": lambda run, query: one_rollout(run, query.get("id", "")),
    "/api/group": lambda run, query: one_group(run, query.get("id", ""), query.get("shown", "")),
    "/api/credit": lambda run, query: group_credit(run, query.get("id", "")),
}

log = logging.getLogger(__name__)


class Viewer(ThreadingHTTPServer):
    """It follows its runs' logs from now until it is closed."""

    request_queue_size = 64

    def __init__(self, listener: socket.socket, runs: dict[str, ViewedRun]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.port, self.runs = listener, listener.getsockname()[1], runs
        self.token = secrets.token_urlsafe(24)
        self.files = {f"/{path.name}": path for path in _PAGE.iterdir() if path.suffix in _TYPES}
        self.files["/"] = _PAGE / "index.html"
        self._stopped = threading.Event()
        self.server_activate()
        for run in runs.values():
            threading.Thread(target=run.follow, args=[self._stopped], daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.token}/"

    def server_close(self) -> None:
        self._stopped.set()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A browser may leave before its answer.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_GET(self) -> None:
        whole, _, words = self.path.partition("?")
        token, slash, rest = whole.removeprefix("/").partition("/")
        path = f"/{rest}"
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return self._refuse(HTTPStatus.FORBIDDEN, f"open it on 127.0.0.1:{self.server.port}")
        if not hmac.compare_digest(token.encode(), self.server.token.encode()):
            return self._refuse(HTTPStatus.FORBIDDEN, _NO_TOKEN)
        if not slash:
            return self._send(HTTPStatus.TEMPORARY_REDIRECT, "text/plain", b"", Location=f"/{self.server.token}/")
        try:
            answer = self._answer(path, dict(parse_qsl(words)))
        except ClawtreeError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            log.warning("%s could not be shown: %r", path, error)
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"this cannot be shown: {error!r}")
        if answer is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        self._send(HTTPStatus.OK, *answer)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def _answer(self, path: str, query: dict[str, str]) -> tuple[str, bytes] | None:
        runs = self.server.runs
        run = runs.get(query.get("part", "")) or next(iter(runs.values()))
        if file := self.server.files.get(path):
            return f"{_TYPES[file.suffix]}; charset=utf-8", file.read_bytes()
        if path == "/image":
            data = read_image(run.path, query.get("hash", ""))
            kinds = (kind for start, kind in _IMAGE_TYPES.items() if data.startswith(start))
            return next(kinds, "application/octet-stream"), data
        if path == "/favicon.ico":
            return "image/x-icon", b""
        if path == "/api/parts":
            return "application/json", orjson.dumps([name for name in runs if name])
        return ("application/json", orjson.dumps(_ROUTES[path](run, query))) if path in _ROUTES else None

    def _refuse(self, code: HTTPStatus, reason: str) -> None:
        self._send(code, "text/plain; charset=utf-8", reason.encode(errors="replace"))

    def _send(self, code: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(code)
        caching = "private, max-age=86400" if kind.startswith("image/") else "no-store"
        own = {"Content-Type": kind, "Content-Length": str(len(body)), "Cache-Control": caching}
        for name, value in (_HEADERS | own | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
