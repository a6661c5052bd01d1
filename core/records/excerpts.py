"""Bounded excerpts of long texts, which a rollout keeps so that people can read why it got its score."""

from collections.abc import Sequence
from dataclasses import replace

from clawtree.core.records.messages import Message

MAX_CHARS = 4000
MAX_RESULTS = 4


def excerpt(text: str, limit: int = MAX_CHARS) -> str:
    """Return a text, or of a long one the first quarter and the last three quarters of `limit` characters."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[head - limit :]}"


def last_results(messages: Sequence[Message]) -> list[Message]:
    """Return excerpts of what follows the last reply in a request: the results of that reply's commands."""
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    results = messages[replies[-1] + 1 :][:MAX_RESULTS] if replies else []
    return [replace(message, content=excerpt(message.content), images=[]) for message in results]
