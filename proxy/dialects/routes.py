"""Which dialect a path speaks, and what it asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.dialects import anthropic_messages, gemini
from clawtree.proxy.dialects.dialect import Dialect, ResponseWriter
from clawtree.proxy.dialects.fields import Json, optional, within_depth
from clawtree.proxy.dialects.openai import chat, responses
from clawtree.proxy.dialects.openai.response_store import ResponseStore
from clawtree.proxy.remembered import remembered


@dataclass(frozen=True)
class Route:
    """An HTTP route for model calls: its dialect, and whether it counts tokens or always streams."""

    dialect: Dialect
    counts: bool = False
    """Whether the route asks only for the length of the prompt."""
    streams: bool = False

    def read(self, body: Json, model: str, store: ResponseStore) -> tuple[ChatRequest, ResponseWriter]:
        """Decode a body that holds nothing unsupported, and prepare its response. `model` is the default name."""
        self._enforce(body)
        has_state = self.dialect is responses
        if has_state:
            body = store.resolve(body)
        request = self.dialect.decode(body)
        request.model = request.model or model
        if has_state and optional(body, "store", True):
            within_depth({"items": body["input"]}, "input")
            return request, responses.respond(request, keep=partial(store.keep, body["input"]))
        return request, self.dialect.respond(request)

    def _enforce(self, body: Json) -> None:
        tools = body.get("tools")
        if type(tools) is list:
            self._enforce_tools(tools)
            body = body | {"tools": None}
        self.dialect.SUPPORT.enforce(body)

    @cached_property
    def _enforce_tools(self) -> Callable[[Sequence[Json]], None]:
        return remembered(lambda tools: self.dialect.SUPPORT.enforce({"tools": tools}))


STORED_RESPONSES = "/v1/responses/"
_ROUTES = {
    "/v1/chat/completions": Route(chat),
    "/v1/responses": Route(responses),
    "/v1/responses/input_tokens": Route(responses, counts=True),
    "/v1/messages": Route(anthropic_messages),
    "/v1/messages/count_tokens": Route(anthropic_messages, counts=True),
    ":generateContent": Route(gemini),
    ":streamGenerateContent": Route(gemini, streams=True),
    ":countTokens": Route(gemini, counts=True),
}
_GEMINI_MODEL = re.compile(r"^/v1(?:beta|alpha)?/models/.+(?=:)")


def stored_response(method: str, path: str, streams: bool, store: ResponseStore) -> Json:
    """Answer a request whose path begins with `STORED_RESPONSES`."""
    response_id = path.removeprefix(STORED_RESPONSES)
    if method != "GET" or "/" in response_id:
        raise ApiError("not_found", f"{method} {path[:200]} is not supported: a stored response can only be retrieved")
    if streams:
        raise ApiError("invalid", "`stream` is not supported for a stored response; retrieve it whole")
    return store.retrieve(response_id)


def find_route(path: str) -> Route | None:
    return _ROUTES.get(_GEMINI_MODEL.sub("", path))
