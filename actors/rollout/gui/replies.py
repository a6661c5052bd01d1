"""Recovering a reply as the model wrote it.

Some servers take a `<tool_call>` out of the text, although no tool was offered.
"""

from collections.abc import Iterable
from typing import Any

import orjson

from clawtree.core.chat.completion import message_text
from clawtree.proxy.rendering.tool_format import write_call


def reply_text(message: dict[str, Any]) -> str:
    """Return the text of an OpenAI chat message, with its tool calls written back in."""
    functions = (call["function"] for call in message.get("tool_calls") or [])
    return with_calls(message_text(message), ((each["name"], each["arguments"]) for each in functions))


def with_calls(content: str, calls: Iterable[tuple[str, str]]) -> str:
    """Append tool calls to a reply's text. Each call is a name and its arguments as JSON."""
    return "\n".join(filter(None, [content, *(_as_text(*call) for call in calls)]))


def _as_text(name: str, arguments: str) -> str:
    try:
        return write_call(name, orjson.loads(arguments))
    except (orjson.JSONDecodeError, RecursionError):
        return write_call(name, arguments)
