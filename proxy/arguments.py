"""Free-form JSON from harnesses and models, which later code walks recursively."""

from contextlib import suppress
from typing import Any

import orjson

MAX_DEPTH = 64


def is_shallow(value: dict[str, Any]) -> bool:
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(value)
        if text.count(b"{") + text.count(b"[") <= MAX_DEPTH:  # The usual case, without a walk.
            return True
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return True
    return False


def read_object(text: str) -> dict[str, Any] | None:
    """Nothing, unless the text is a JSON object of a sane depth."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) and is_shallow(value) else None


def read_call(text: str) -> tuple[str, dict[str, Any]] | None:
    """The name and arguments of a tool call that is written as JSON."""
    call = read_object(text) or {}
    name, arguments = call.get("name"), call.get("arguments", {})
    arguments = read_object(arguments) if isinstance(arguments, str) else arguments
    return (name, arguments) if name and isinstance(name, str) and isinstance(arguments, dict) else None


def arguments_of(text: str) -> dict[str, Any]:
    """A tool call's arguments as an object. Given broken ones, a harness reports the mistake and goes on."""
    arguments = read_object(text or "{}")
    return {"unparsed_arguments": text} if arguments is None else arguments
