"""Reading a reply from its sampled tokens."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from clawtree.core.records.messages import Message
from clawtree.core.records.tokens import Ints
from clawtree.proxy.chat import ChatRequest
from clawtree.proxy.formats.base import answer_spans
from clawtree.proxy.rendering.control_tokens import escaped_prefix, unescape
from clawtree.proxy.rendering.renderer import Renderer


@dataclass(frozen=True)
class ParsedReply:
    """The message that sampled tokens spell."""

    message: Message
    length: int
    """The number of tokens that are kept: all, unless a stop sequence or a second call ended the reply."""
    stop: str | None
    """The request's stop sequence that ended the reply."""


def read_reply(renderer: Renderer, request: ChatRequest, tokens: Ints, stopped: bool) -> ParsedReply:
    """Return the reply that `tokens` spell. `stopped` says that the last of them is a stop token.

    Sampling is causal, so cutting a reply at a stop sequence, or behind its first call, equals having stopped there.
    """

    def text_of(length: int) -> str:
        return renderer.decode_escaped(tokens[:length], request)

    text = text_of(len(tokens))
    length = len(tokens)
    stop = None
    if found := _first_stop(renderer, request, text):
        text, stop = found
        reached = unescape(text) + stop
        length = _shortest(length, lambda count: unescape(text_of(count)).startswith(reached))
    message = renderer.parse(text, request)
    if len(message.tool_calls) < 2 or request.parallel_tool_calls:
        return ParsedReply(message, length, stop)

    def has_first_call(count: int) -> bool:
        cut = renderer.parse(text_of(count), request)
        return bool(cut.tool_calls) and cut.reasoning == message.reasoning

    length = _shortest(length, has_first_call)
    return ParsedReply(renderer.parse(text_of(length), request), length, None)


def _first_stop(renderer: Renderer, request: ChatRequest, text: str) -> tuple[str, str] | None:
    """Return the text before the first stop sequence outside the thinking, and that sequence."""
    if not request.stop:
        return None
    for start, end in answer_spans(text, renderer.format.thoughts(text, renderer.position(request))):
        answer = unescape(text[start:end])
        if found := [(answer.index(word) + len(word), word) for word in request.stop if word in answer]:
            reached, stop = min(found)
            return text[:start] + escaped_prefix(text[start:end], reached - len(stop)), stop
    return None


def _shortest(length: int, suffices: Callable[[int], bool]) -> int:
    """Return the fewest tokens that suffice, given that all `length` of them do."""
    return bisect.bisect(range(length), False, key=suffices)
