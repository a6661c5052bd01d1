"""Paths into an app's state: dotted keys, `[2]`, `[last]`, `[*]` to map over a list, `[?key=value]` to filter one."""

import re
from typing import Any

MISSING: Any = object()
_STEP = re.compile(r"\[\s*(?P<index>-?\d+|last|\*)\s*\]|\[\s*\?(?P<filter>[^=\]]+=[^\]]*)\]|\.?(?P<key>[^.\[\]]+)")


def parse_path(path: str) -> list[tuple[str, str]]:
    """Return a path's steps, each a kind (`key`, `index` or `filter`) and its text.

    Raises `ValueError` for a bad path.
    """
    path = path.strip()
    position = 0
    steps = []
    while path != "$" and position < len(path):
        match = _STEP.match(path, position)
        if not (match and match.lastgroup):
            raise ValueError(f"the path `{path}` cannot be read from `{path[position:]}` on")
        steps.append((match.lastgroup, match[match.lastgroup]))
        position = match.end()
    return steps


def resolve(value: Any, path: str) -> Any:
    """Return what a path leads to within a value, or `MISSING`."""
    mapping = False
    for kind, word in parse_path(path):
        if (kind, word) == ("index", "*"):
            mapping = True
            value = value if isinstance(value, list) else MISSING
        elif mapping:
            followed = (_follow(item, kind, word) for item in value)
            value = [found for found in followed if found is not MISSING]
        else:
            value = _follow(value, kind, word)
        if value is MISSING:
            break
    return value


def _follow(value: Any, kind: str, word: str) -> Any:
    if kind == "key":
        return value.get(word, MISSING) if isinstance(value, dict) else MISSING
    if not isinstance(value, list):
        return MISSING
    if kind == "index":
        index = -1 if word == "last" else int(word)
        return value[index] if -len(value) <= index < len(value) else MISSING
    key, _, wanted = word.partition("=")
    return [item for item in value if _matches_text(resolve(item, key), wanted.strip())]


def _matches_text(value: Any, text: str) -> bool:
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    if isinstance(value, int | float):
        return bool(re.fullmatch(r"-?\d+(\.\d*)?", text)) and float(text) == value
    return value is not MISSING and str(value) == text
