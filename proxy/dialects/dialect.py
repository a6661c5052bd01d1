"""What a dialect module provides, and the form of its stream's events."""

from typing import Protocol

import orjson

from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.dialects.support.rules import Fields


class ResponseWriter(Protocol):
    """Writes the answer to one request: whole, or as a stream that stays alive until the reply is complete."""

    def whole(self, reply: ChatReply) -> Json:
        """Return the body of an answer that is not streamed."""

    def opening(self, prompt_tokens: int) -> bytes:
        """Return a stream's first events, which are sent before the reply is sampled."""

    def keep_alive(self) -> bytes:
        """Return an event that says nothing."""

    def closing(self, reply: ChatReply) -> bytes:
        """Return the events that carry the reply and end the stream."""

    def failure(self, error: ApiError) -> bytes:
        """Return the event that ends a stream with an error."""


class Dialect(Protocol):
    """The codec of one vendor's API. Each dialect is a module with these names."""

    @property
    def SUPPORT(self) -> Fields:
        """What a request may hold. `decode` passes over the fields that it does not read."""

    def decode(self, body: Json) -> ChatRequest: ...

    def respond(self, request: ChatRequest) -> ResponseWriter: ...

    def encode_count(self, tokens: int) -> Json: ...

    def encode_error(self, error: ApiError) -> Json: ...


def event(data: Json, name: str = "") -> bytes:
    """Encode one server-sent event."""
    head = f"event: {name}\n".encode() if name else b""
    return head + b"data: " + orjson.dumps(data) + b"\n\n"
