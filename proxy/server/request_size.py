"""Refusing a request that is too large, before it can stall the replica that other rollouts share."""

import asyncio
from collections.abc import Iterator, Sequence

import orjson

from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.chat import ChatRequest, ContextOverflow
from clawtree.proxy.digests import summarise_tools
from clawtree.proxy.rendering.renderer import Renderer
from clawtree.proxy.sessions.call_tree import CallTree

SMALL_CHARACTERS = 200_000
"""A request up to this size is tokenised at once."""
PIECE_CHARACTERS = 16_000
CUT_TOKENS = 4
"""The most tokens that cutting a text in two is taken to add."""
MESSAGE_CHARACTERS = 32
"""What a message weighs beside its text."""
MAX_CHARACTERS_PER_TOKEN = 16
"""No real conversation averages more."""


async def require_room(renderer: Renderer, tree: CallTree, request: ChatRequest, context: int) -> None:
    """Raise `ContextOverflow` for a large request that cannot fit. Other calls are served meanwhile."""
    for estimate in _estimates(renderer, tree, request, context):
        if estimate:
            raise ContextOverflow(estimate, context - 1)
        await asyncio.sleep(0)
    if renderer.image_processor and any(message.images for message in request.messages):
        new = request.messages[tree.match(request.messages, request.tools).resume_at :]
        await asyncio.to_thread(renderer.image_processor.measure, new)


def overflowing_tokens(renderer: Renderer, tree: CallTree, request: ChatRequest, context: int) -> int | None:
    """Return an estimate of the tokens of a large request that cannot fit. `None` for any other request."""
    return next(filter(None, _estimates(renderer, tree, request, context)), None)


def _estimates(renderer: Renderer, tree: CallTree, request: ChatRequest, context: int) -> Iterator[int | None]:
    """Count a large request's tokens in pieces.

    Yield `None` after each short spell of work, and the estimate once the request is known not to fit.
    """
    characters = sum(map(len, _texts(request.messages, []))) + MESSAGE_CHARACTERS * len(request.messages)
    characters += summarise_tools(request.tools).size + len(request.prefill)
    if characters <= SMALL_CHARACTERS:
        return
    least = max(characters // MAX_CHARACTERS_PER_TOKEN, len(request.messages))
    if least >= context:
        yield least
        return
    yield None
    history = tree.match(request.messages, request.tools)
    known = 0 if history.continues is None else tree.calls[history.continues].length
    tools = request.tools if history.continues is None else []
    text = "".join([*_texts(request.messages[history.resume_at :], tools), request.prefill])
    if len(text) <= SMALL_CHARACTERS:
        return
    tokens = 0
    for start in range(0, len(text), PIECE_CHARACTERS):
        piece = text[start : start + PIECE_CHARACTERS]
        tokens += renderer.count_text(piece) - CUT_TOKENS
        if known + tokens >= context:
            yield known + tokens * len(text) // (start + len(piece))
            return
        yield None


def _texts(messages: Sequence[Message], tools: Sequence[Tool]) -> Iterator[str]:
    for message in messages:
        yield message.content
        yield message.reasoning
        for call in message.tool_calls:
            yield call.name
            yield call.arguments
    if tools:
        yield orjson.dumps(tools).decode()
