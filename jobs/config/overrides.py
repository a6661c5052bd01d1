"""Settings that a program gives as a dict, which are read exactly as the command line's `key=value` would be."""

import os
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from clawtree.bench.tasks.settings import SourceSettings
from clawtree.core.errors import InputError

RawValue = str | list[str] | list[dict[str, Any]]
"""A value as it was written, before its conversion to the setting's type."""
_SOURCE_KEYS = vars(SourceSettings(source="any"))


def flatten_overrides(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, RawValue]]:
    """Yield each dotted key of a dict, whose sections may be nested, with its value as text."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from flatten_overrides(value, f"{key}.")
        elif not isinstance(value, list | tuple):
            yield key, _text(key, value)
        elif any(isinstance(item, Mapping) for item in value):
            yield key, [_source(key, item) for item in value]
        else:
            yield key, [_text(key, item) for item in value]


def _source(key: str, item: Any) -> dict[str, Any]:
    """Return one of several task sources."""
    if not isinstance(item, Mapping):
        return {"source": _text(key, item)}
    if not (item.keys() <= _SOURCE_KEYS.keys() and item.keys() & {"source", "heldout"}):
        raise InputError(
            f"an item of `{key}` is no source, which takes {', '.join(_SOURCE_KEYS)}; "
            "pass rows in memory as the argument `tasks=` or `heldout=`"
        )
    fields: dict[str, Any] = {name: value or None for name, value in flatten_overrides(item)}
    for name in [name for name in fields if isinstance(_SOURCE_KEYS.get(name), list)]:
        fields[name] = [fields[name]] if isinstance(fields[name], str) else fields[name] or []
    return fields


def _text(key: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real):
        return str(value)
    fix = "pass a reward function as the argument `verifier=`" if callable(value) else "give text, a number or a list"
    raise InputError(f"`{key}` cannot be a {type(value).__name__}; {fix}")
