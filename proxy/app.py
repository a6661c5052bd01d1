"""The proxy's HTTP routes, as a plain ASGI application."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from clawtree.core.rollout_log import pack
from clawtree.proxy.chat import ApiError, Pending
from clawtree.proxy.dialects import anthropic_messages, openai_chat
from clawtree.proxy.dialects.dialect import Dialect, Response
from clawtree.proxy.dialects.fields import Json, parse_json
from clawtree.proxy.session import Session
from clawtree.proxy.sessions import Sessions, same_key

KEEP_ALIVE_S = 10.0
_DIALECTS: dict[str, Dialect] = {"/v1/chat/completions": openai_chat, "/v1/messages": anthropic_messages}


class ProxyApp:
    def __init__(
        self, sessions: Sessions, model: str, admin_key: str, max_body_mb: int, keep_alive_s: float = KEEP_ALIVE_S
    ) -> None:
        self._sessions = sessions
        self._model = model
        self._admin_key = admin_key
        self._max_body_mb = max_body_mb
        self._keep_alive_s = keep_alive_s
        self._admin: dict[str, Callable[..., Any]] = {
            "/admin/open": sessions.open,
            "/admin/waited": lambda key: sessions.rollout(key).waited_s,
            "/admin/close": sessions.close,
            "/admin/close_conversations": sessions.close_conversations,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        dialect = next((dialect for route, dialect in _DIALECTS.items() if path.startswith(route)), openai_chat)
        try:
            with suppress(ClientDisconnect):
                await self._route(request, path, dialect, send)
        except ApiError as error:
            await _send_json(send, dialect.encode_error(error), error.status)

    async def _route(self, request: Request, path: str, dialect: Dialect, send: Send) -> None:
        headers, posted = request.headers, request.method == "POST"
        key = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
        if path == "/health":
            await _send_json(send, {"status": "ok"})
        elif posted and path in self._admin:
            if not same_key(key, self._admin_key):
                raise ApiError("authentication", "this route needs the admin key")
            await _send(send, pack(self._admin[path](**await self._body(request))), b"application/msgpack")
        elif posted and path in _DIALECTS:
            self._sessions.authorise(key)
            await self._chat(key, dialect, await self._body(request), send)
        elif posted and path == "/v1/messages/count_tokens":
            self._sessions.authorise(key)
            chat = dialect.decode(await self._body(request))
            tree = self._sessions.find(key, chat).tree
            await _send_json(send, {"input_tokens": self._sessions.backend.count_tokens(tree, chat)})
        elif request.method == "GET" and path == "/v1/models":
            self._sessions.authorise(key)
            model = {"id": self._model, "object": "model", "created": 0, "owned_by": "clawtree"}
            await _send_json(send, {"object": "list", "data": [model]})
        else:
            raise ApiError("not_found", f"there is no route {request.method} {path[:200]}")

    async def _body(self, request: Request) -> Json:
        declared, limit = request.headers.get("content-length", ""), self._max_body_mb << 20
        too_large = ApiError("too_large", f"the request is larger than {self._max_body_mb} MB")
        if declared.isdecimal() and int(declared) > limit:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        return parse_json(bytes(body))

    async def _chat(self, key: str, dialect: Dialect, body: Json, send: Send) -> None:
        request = dialect.decode(body)
        request.model = request.model or self._model
        session = self._sessions.find(key, request)
        pending = await session.accept(request)
        response = dialect.respond(request)
        if request.stream:
            await self._stream(session, pending, response, send)
        else:
            await _send_json(send, response.whole(await session.reply(pending)))

    async def _stream(self, session: Session, pending: Pending, response: Response, send: Send) -> None:
        """The reply is sent once it is whole, since only then can its tool calls be told from text."""
        write = await _start(send, 200, [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")])
        await write(response.opening(pending.prompt_tokens), True)
        reply = asyncio.create_task(session.reply(pending))
        try:
            while not (await asyncio.wait([reply], timeout=self._keep_alive_s))[0]:
                await write(response.keep_alive(), True)
            await write(response.closing(reply.result()), False)
        except ApiError as error:
            await write(response.failure(error), False)
        finally:
            reply.cancel()


async def _start(
    send: Send, status: int, headers: list[tuple[bytes, bytes]]
) -> Callable[[bytes, bool], Awaitable[None]]:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    return lambda data, more: send({"type": "http.response.body", "body": data, "more_body": more})


async def _send(send: Send, data: bytes, content_type: bytes, status: int = 200) -> None:
    write = await _start(send, status, [(b"content-type", content_type), (b"content-length", b"%d" % len(data))])
    await write(data, False)


async def _send_json(send: Send, body: Json, status: int = 200) -> None:
    await _send(send, orjson.dumps(body), b"application/json", status)
