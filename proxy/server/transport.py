"""One HTTP exchange over ASGI: a bounded JSON body in, and a whole or streamed answer out."""

import io
from functools import cached_property

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, parse_json

MAX_VALUES = 100_000
"""The most values in a body's JSON. A few bytes make a value, which takes a hundred in memory."""


class Exchange:
    """One HTTP request, and the means to answer it."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, max_body_mb: int) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._max_body_mb = max_body_mb
        self.method: str = scope["method"]
        self.path: str = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        # Reversed, so that the first of two alike counts.
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])}

    @cached_property
    def key(self) -> str:
        """The request's API key, from wherever its vendor's client puts it."""
        named = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        bearer = self.headers.get("authorization", "").partition(" ")[2]
        return named or bearer or self.parameter("key")

    def parameter(self, name: str) -> str:
        return Request(self._scope).query_params.get(name, "")

    async def body(self) -> Json:
        """Read and parse the body. Raises `ApiError` if it is too large or no JSON object."""
        return parse_json(await self.read())

    async def read(self) -> bytes:
        """Read the body. Raises `ApiError` if it is too large to parse."""
        declared = self.headers.get("content-length", "")
        self._require_size(int(declared) if declared.isdecimal() else 0)
        received = io.BytesIO()
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            received.write(message.get("body", b""))
            self._require_size(received.tell())
            if not message.get("more_body"):
                break
        body = received.getvalue()
        if _has_too_many_values(body):
            raise ApiError("too_large", f"the request's JSON has more than {MAX_VALUES:,} values")
        return body

    async def disconnection(self) -> None:
        """Return when the client goes away. Call it only once the body has been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def send_json(self, body: Json, status: int = 200) -> None:
        await self.send(orjson.dumps(body), b"application/json", status)

    async def send(self, data: bytes, content_type: bytes, status: int = 200) -> None:
        await self._start(status, [(b"content-type", content_type), (b"content-length", b"%d" % len(data))])
        await self.write(data, last=True)

    async def start_stream(self, content_type: bytes = b"text/event-stream") -> None:
        await self._start(200, [(b"content-type", content_type), (b"cache-control", b"no-cache")])

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    def _require_size(self, size: int) -> None:
        if size > self._max_body_mb << 20:
            raise ApiError("too_large", f"the request is larger than {self._max_body_mb} MB")

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})


def _has_too_many_values(body: bytes) -> bool:
    """Count the commas and opening brackets outside strings, without parsing."""
    if len(body) <= MAX_VALUES:
        return False
    if _separators(body) <= MAX_VALUES:
        return False
    # A value has at most a key and a string, which are four quotation marks.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    return _separators(b"".join(pieces[::2])) > MAX_VALUES


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
