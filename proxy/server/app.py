"""The proxy's HTTP routes, as a plain ASGI application."""

import asyncio
import logging
from contextlib import suppress

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.dialect import ResponseWriter
from clawtree.proxy.dialects.models import describe_models
from clawtree.proxy.dialects.openai.chat import encode_error
from clawtree.proxy.dialects.routes import STORED_RESPONSES, Route, find_route, stored_response
from clawtree.proxy.server.admin_routes import AdminRoutes
from clawtree.proxy.server.preambles import BodyParser
from clawtree.proxy.server.transport import Exchange
from clawtree.proxy.sessions.labels import identify
from clawtree.proxy.sessions.registry import Sessions
from clawtree.proxy.sessions.session import AcceptedCall

KEEP_ALIVE_S = 10.0

log = logging.getLogger(__name__)


class ProxyApp:
    """The ASGI application of one replica: it decodes a model call, hands it to its session, and sends the reply."""

    def __init__(
        self, sessions: Sessions, admin: AdminRoutes, model: str, max_body_mb: int, keep_alive_s: float = KEEP_ALIVE_S
    ) -> None:
        self._sessions = sessions
        self._admin = admin
        self._model = model
        self._max_body_mb = max_body_mb
        self._keep_alive_s = keep_alive_s
        self._parser = BodyParser()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        if scope["type"] != "http":
            return
        exchange = Exchange(scope, receive, send, self._max_body_mb)
        route = find_route(exchange.path)
        try:
            with suppress(ClientDisconnect):
                await self._dispatch(exchange, route)
        except ApiError as error:
            log.debug("Answered %s %s with %d (%s)", exchange.method, exchange.path[:200], error.status, error.kind)
            encode = route.dialect.encode_error if route else encode_error
            await exchange.send_json(encode(error), error.status)

    async def _dispatch(self, exchange: Exchange, route: Route | None) -> None:
        if exchange.method == "POST" and route:
            await self._model_call(exchange, route)
        elif exchange.method == "POST" and exchange.path.startswith("/admin/"):
            await self._admin.handle(exchange)
        elif exchange.path == "/health":
            await exchange.send_json({"status": "ok"})
        elif exchange.method == "GET" and (models := describe_models(exchange.path, self._model)):
            self._sessions.authorise(exchange.key)
            await exchange.send_json(models)
        elif exchange.path.startswith(STORED_RESPONSES):
            store = self._sessions.responses(exchange.key)
            streams = exchange.parameter("stream") == "true"
            await exchange.send_json(stored_response(exchange.method, exchange.path, streams, store))
        else:
            raise ApiError("not_found", f"there is no route {exchange.method} {exchange.path[:200]}")

    async def _model_call(self, exchange: Exchange, route: Route) -> None:
        self._sessions.authorise(exchange.key)
        body = self._parser.parse(await exchange.read(), exchange.key)
        request, response = route.read(body, self._model, self._sessions.responses(exchange.key))
        session = self._sessions.find(exchange.key, request)
        if route.counts:
            tokens = self._sessions.backend.count_tokens(session.tree, request)
            await exchange.send_json(route.dialect.encode_count(tokens))
            return
        caller = identify(request, exchange.headers, first_call=not session.tree.calls)
        accepted = await session.accept(request, caller)
        disconnected = asyncio.create_task(exchange.disconnection())
        try:
            await self._deliver(exchange, accepted, response, request.stream or route.streams, disconnected)
        finally:
            accepted.connected = False
            disconnected.cancel()

    async def _deliver(
        self,
        exchange: Exchange,
        accepted: AcceptedCall,
        response: ResponseWriter,
        stream: bool,
        disconnected: asyncio.Task[None],
    ) -> None:
        """Send the reply once it is whole, since only then can its tool calls be told from text.

        A stream gets keep-alive events meanwhile. `disconnected` finishes when the client goes away.
        """
        if stream:
            await exchange.start_stream()
            await exchange.write(response.opening(accepted.prompt_tokens))
        timeout = self._keep_alive_s if stream else None
        while not (
            await asyncio.wait([accepted.reply, disconnected], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        )[0]:
            await exchange.write(response.keep_alive())
        if disconnected.done():
            return
        try:
            if accepted.reply.cancelled():
                raise ApiError("invalid", "this rollout has ended")
            reply = accepted.reply.result()
        except ApiError as error:
            if not stream:
                raise
            await exchange.write(response.failure(error), last=True)
            return
        accepted.deliveries += 1
        accepted.connected = False
        if stream:
            await exchange.write(response.closing(reply), last=True)
        else:
            await exchange.send_json(response.whole(reply))
