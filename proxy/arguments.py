"""Free-form JSON from harnesses and models, which later code walks recursively."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

MAX_DEPTH = 64
_LONG_NUMBER = re.compile(r"\d{19}")
"""orjson reads an integer past 64 bits as a float, and refuses to write one."""


def is_shallow(value: dict[str, Any]) -> bool:
    """Return whether a value is nested at most `MAX_DEPTH` levels deep."""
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


def read_object(text: str, parse_int: Callable[[str], Any] = int) -> dict[str, Any] | None:
    """Parse a JSON object of a sane depth, with every integer exact. Any other text gives `None`."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(value, dict):
        return None
    if text.count("{") + text.count("[") > MAX_DEPTH and not is_shallow(value):
        return None
    return json.loads(text, parse_int=parse_int) if _LONG_NUMBER.search(text) else value


def write_object(value: Any) -> str:
    """Return compact JSON text, with every integer exact."""
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_call(call: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Return the name and arguments of a tool call that is written as one object.

    Arguments under any key but `arguments` or `parameters` make it malformed, since the tool would run without them.
    """
    name = call.get("name")
    keys = [key for key in ("arguments", "parameters") if key in call]
    if not keys and call.keys() - {"name", "type", "id"}:
        return None
    arguments = call[keys[0]] if keys else {}
    if isinstance(arguments, str):
        arguments = read_object(arguments)
    if name and isinstance(name, str) and isinstance(arguments, dict):
        return name, arguments
    return None


def exact_arguments(text: str, parse_int: Callable[[str], Any] = int) -> dict[str, Any]:
    """Return a tool call's arguments as an object. Given broken ones, a harness reports the mistake and goes on."""
    arguments = read_object(text or "{}", parse_int)
    return {"unparsed_arguments": text} if arguments is None else arguments


def arguments_of(text: str) -> dict[str, Any]:
    """Return a tool call's arguments for orjson to write, with any integer past 64 bits as a fragment of JSON."""
    return exact_arguments(text, _writable_integer)


def _writable_integer(digits: str) -> int | orjson.Fragment:
    value = int(digits)
    return value if -(2**63) <= value < 2**64 else orjson.Fragment(digits)
