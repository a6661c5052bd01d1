"""Which dialect a path speaks, and what it asks for."""

import re
from dataclasses import dataclass

from clawtree.proxy.dialects import anthropic_messages, gemini, openai_chat, openai_responses
from clawtree.proxy.dialects.dialect import Dialect


@dataclass(frozen=True)
class Route:
    dialect: Dialect
    counts: bool = False
    """It asks only for the length of the prompt."""
    streams: bool = False


_ROUTES = {
    "/v1/chat/completions": Route(openai_chat),
    "/v1/responses": Route(openai_responses),
    "/v1/responses/input_tokens": Route(openai_responses, counts=True),
    "/v1/messages": Route(anthropic_messages),
    "/v1/messages/count_tokens": Route(anthropic_messages, counts=True),
    ":generateContent": Route(gemini),
    ":streamGenerateContent": Route(gemini, streams=True),
    ":countTokens": Route(gemini, counts=True),
}
_GEMINI_MODEL = re.compile(r"^/v1(?:beta|alpha)?/models/.+(?=:)")


def find_route(path: str) -> Route | None:
    return _ROUTES.get(_GEMINI_MODEL.sub("", path))
