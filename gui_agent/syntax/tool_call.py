"""`<tool_call>{"name": ..., "arguments": {"action": ...}}</tool_call>`, as Qwen and its descendants write."""

import json
import re
from contextlib import suppress
from typing import Any

from clawtree.gui_agent.syntax.call import Call, Unreadable, after_thought

_OPENING = re.compile(r'<tool_call>\s*(?:```(?:json)?\s*)?(?=\{)|(?=\{\s*"(?:name|action|arguments)"\s*:)')
_DECODER = json.JSONDecoder(strict=False)


def parse(reply: str) -> Call:
    """Return the first tool call. Its tags may be missing, since some servers drop them as special tokens."""
    text = after_thought(reply)
    opening = _OPENING.search(text)
    if not opening:
        raise Unreadable("the reply has no <tool_call> with a JSON object")
    call = object_at(text, opening.end())
    if call is None:
        raise Unreadable("the tool call is not valid JSON")
    arguments = call.get("arguments", call)
    if isinstance(arguments, str):
        arguments = object_at(arguments.strip(), 0)
    if not isinstance(arguments, dict) or not isinstance(arguments.get("action"), str):
        raise Unreadable("the tool call's arguments name no `action`")
    return Call(arguments["action"], arguments)


def render(call: Call) -> str:
    return json.dumps({"action": call.name, **call.arguments}, ensure_ascii=False)


def object_at(text: str, start: int) -> dict[str, Any] | None:
    """Return the JSON object that begins at `start`, or `None` if there is none."""
    with suppress(ValueError, RecursionError):
        value = _DECODER.raw_decode(text, start)[0]
        return value if isinstance(value, dict) else None
    return None
