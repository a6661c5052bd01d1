"""Keeping a rollout's requests whole, so that another model's tokens can be built from them."""

from itertools import takewhile

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.rollout import Request
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.rendering.images import by_hash


class RequestKeeper:
    def __init__(self, images: dict[str, bytes]) -> None:
        self._images = images
        self._last: int | None = None
        self._messages: list[Message] = []
        self._tools: list[Tool] = []

    def keep(self, call: int, request: ChatRequest) -> Request:
        """As its difference from the one before."""
        messages = [by_hash(message, self._images) for message in request.messages]
        kept = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(messages, self._messages, strict=False))))
        stored = Request(self._last, kept, messages[kept:], None if request.tools == self._tools else request.tools)
        self._last, self._messages, self._tools = call, messages, request.tools
        return stored
