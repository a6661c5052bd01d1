"""The `key=value` arguments of a call that looks like Python. It is scanned, and never compiled."""

import re
from collections.abc import Callable
from typing import Any

from clawtree.gui_agent.syntax.call import NUMBER, Unreadable

_KEY = re.compile(r"\s*(?:,\s*)?(\w+)\s*=\s*")
_END = re.compile(r"\s*(?:,\s*)?\)")
_PLAIN = re.compile(rf"\[[^\[\]]*\]|\([^()]*\)|{NUMBER.pattern}")
StringReader = Callable[[str, int, str], tuple[str, int]]
"""A function that takes the text, an opening quote's position and the key, and returns the value and its end."""


def arguments_at(text: str, position: int, read_string: StringReader) -> dict[str, Any]:
    """Return the arguments from `position` up to the call's closing parenthesis."""
    arguments = {}
    while not _END.match(text, position):
        key = _KEY.match(text, position)
        if not key:
            raise Unreadable("the call must hold only `key=value` arguments, and end with `)`")
        if text.startswith(("'", '"'), key.end()):
            arguments[key[1]], position = read_string(text, key.end(), key[1])
        elif plain := _PLAIN.match(text, key.end()):
            arguments[key[1]] = plain[0]
            position = plain.end()
        else:
            raise Unreadable(f"`{key[1][:40]}` must be a quoted text, a number or a list of numbers")
    return arguments
