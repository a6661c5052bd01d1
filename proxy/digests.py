"""Digests of requests and their parts, which are the same in every process.

Each request repeats the whole conversation, so long text is hashed as it is, and never written as JSON first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import orjson
import xxhash

from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.remembered import remembered


class ToolsSummary(NamedTuple):
    """The digest of a list of tools, and the length of their JSON."""

    digest: bytes
    size: int


@remembered
def summarise_tools(tools: Sequence[Tool]) -> ToolsSummary:
    text = orjson.dumps([[tool.name, tool.description, tool.parameters] for tool in tools], option=orjson.OPT_SORT_KEYS)
    return ToolsSummary(xxhash.xxh3_128_digest(text), len(text))


def message_digest(message: Message) -> bytes:
    """Digest a message, without its reasoning and its ids."""
    rest = message.role.encode()
    if message.tool_calls or message.images:
        rest += orjson.dumps([message.images, [[call.name, call.arguments] for call in message.tool_calls]])
    return xxhash.xxh3_128_digest(xxhash.xxh3_128_digest(message.content.encode()) + rest)


def retry_digest(request: ChatRequest) -> bytes:
    """Digest a request, without what a retry may change: `max_tokens`, `stream` and `model`."""
    digest = xxhash.xxh3_128(summarise_tools(request.tools).digest)
    messages = [vars(message) | {"content": len(message.content)} for message in request.messages]
    fields = vars(request) | {"messages": messages, "tools": None, "max_tokens": None, "stream": None, "model": None}
    digest.update(orjson.dumps(fields))
    for message in request.messages:
        digest.update(message.content.encode())
    return digest.digest()
