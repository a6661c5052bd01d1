"""Keeping a rollout's requests whole, so that another model's tokens can be built from them."""

from itertools import takewhile

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.rollout import Request
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.images import by_hash


class RequestKeeper:
    """Turns each request of one rollout into a `Request` record."""

    def __init__(self, images: dict[str, bytes]) -> None:
        self._images = images
        self._last: int | None = None
        self._messages: list[Message] = []
        self._tools: list[Tool] = []

    def keep(self, call: int, request: ChatRequest) -> Request:
        """Return the record of a request, which holds its difference from the one before."""
        messages = [by_hash(message, self._images) for message in request.messages]
        kept = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(messages, self._messages, strict=False))))
        stored = Request(self._last, kept, messages[kept:], None if request.tools == self._tools else request.tools)
        self._last = call
        self._messages = messages
        self._tools = request.tools
        return stored
