"""Typed values out of parsed JSON, TOML and YAML, with errors that name the field and the fix.

`where` is the start of each message: the file, and its line if that is known. These are functions and not a schema,
because task formats belong to other projects: their keys come in any letter case and under several names, and what an
unknown key means depends on the format.
"""

import difflib
import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text

Fields = dict[str, Any]


def read_json(path: Path, *, unique: bool = False) -> Any:
    """Read a user's JSON file. See `parse_json` for `unique`."""
    return parse_json(path, read_text(path), unique=unique)


def parse_json(path: object, text: str, first_line: int = 1, *, unique: bool = False) -> Any:
    """Parse JSON. With `unique`, a key that is given twice is refused: JSON would keep only its last value."""
    try:
        return json.loads(text, strict=False, object_pairs_hook=_without_repeats if unique else None)
    except json.JSONDecodeError as error:
        line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
        raise InputError(f"{path}, line {line}: this is not JSON ({error.msg}); correct it") from None
    except ValueError as error:
        raise InputError(f"{path}, line {first_line}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line}: this is nested too deeply; flatten it") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Fields:
    fields: Fields = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f"`{encodable(key)}` is given twice; keep one")
        fields[key] = value
    return fields


def table(where: object, name: str, value: Any) -> Fields:
    """Return an object's fields, with keys in lower case and without null values. A missing object is empty."""
    if not isinstance(value or {}, dict):
        raise InputError(f"{where}: {name} must be an object, with named fields")
    return {str(key).strip().lower(): item for key, item in (value or {}).items() if item is not None}


def strict_table(where: object, name: str, value: Any, known: Collection[str]) -> Fields:
    """Return an object's fields as `table` does, and refuse any key that is not `known`."""
    fields = table(where, name, value)
    for key in fields:
        if key not in known:
            similar = difflib.get_close_matches(key, known, n=1)
            fix = f"did you mean `{similar[0]}`?" if similar else f"use only: {', '.join(known)}"
            raise InputError(f"{where}: {name} has the unknown field `{key}`; {fix}")
    return fields


def items(where: object, name: str, value: Any) -> list[Any]:
    """Return a list. A missing one is empty."""
    if not isinstance(value or [], list):
        raise InputError(f"{where}: {name} must be a list")
    return value or []


def text(where: object, fields: Fields, key: str, meaning: str) -> str:
    """Return a required text that is not blank. `meaning` tells the user what to write there."""
    value = fields.get(key)
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{where} has no `{key}`; give {meaning} as text")
    return encodable(value)


def texts(where: object, fields: Fields, key: str) -> tuple[str, ...]:
    """Return a list of texts. A single text counts as a list of one."""
    value = fields.get(key, [])
    values = value if isinstance(value, list) else [value]
    valid = all(isinstance(each, str) and each.strip() for each in values)
    require(valid, f"{where}: `{key}` is {value!r}; give a list of texts, none of them empty")
    return tuple(encodable(each.strip()) for each in values)


def count(where: object, fields: Fields, key: str, default: int) -> int:
    """Return a whole number above 0, or `default` if the field is missing."""
    value = number(where, fields, key) or default
    require(value == int(value), f"{where}: `{key}` is {fields.get(key)!r}; give a whole number")
    return int(value)


def number(where: object, fields: Fields, key: str, *, zero: bool = False, top: float = math.inf) -> float | None:
    """Return a number up to `top`, or `None` if the field is missing. It must be above 0, unless `zero` is set."""
    if key not in fields:
        return None
    try:
        value = math.nan if isinstance(fields[key], bool) else float(fields[key])
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not (math.isfinite(value) and 0 <= value <= top and (value or zero)):
        if top < math.inf:
            wanted = f"from 0 to {top:g}"
        elif zero:
            wanted = "of 0 or more"
        else:
            wanted = "above 0"
        raise InputError(f"{where}: `{key}` is {fields[key]!r}; give a number {wanted}")
    return value


def encodable(value: str) -> str:
    """Replace each half of a surrogate pair with `?`. JSON can spell one, and UTF-8 cannot."""
    return value if value.isascii() else value.encode(errors="replace").decode()
