"""Declarative criteria, as MAI-Gym writes them, and `same_text` for strict answers."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import regex  # type: ignore[import-untyped]

from clawtree.bench.gui_tasks.apps.app import Criterion
from clawtree.bench.gui_tasks.apps.paths import MISSING, resolve

SOURCES = ("state", "answer", "trajectory")
EXTRACTS = ("number", "single_number", "numbers")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_REGEX_S = 5
_ORDER = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_LENGTH = {"len_eq": operator.eq, "len_gte": operator.ge, "len_lte": operator.le}
_PLAIN: dict[str, Callable[[Any, Any], object]] = {
    "eq": lambda found, wanted: _trimmed(found) == _trimmed(wanted),
    "ne": operator.ne,
    "same_text": lambda found, wanted: _normalised(found) in map(_normalised, _as_list(wanted)),
    "in": lambda found, wanted: found in _as_list(wanted),
    "not_in": lambda found, wanted: found not in _as_list(wanted),
    "contains": lambda found, wanted: _contains(found, wanted),
    "not_contains": lambda found, wanted: not _contains(found, wanted),
    "regex": lambda found, wanted: regex.search(str(wanted), str(found), timeout=_REGEX_S),
}
WHERE_OPS = ("count_where", "any_where", "all_where", "none_where")
OPS = ("exists", "absent", "approx", "set_eq", "multiset_eq", *_PLAIN, *_ORDER, *_LENGTH, *WHERE_OPS)
_TRUE_IF_MISSING = ("absent", "ne", "not_in", "not_contains", "none_where")


def holds(criterion: Criterion, sources: Mapping[str, Any], item: Any = MISSING) -> bool:
    """Return whether a criterion holds. `item` is the root of a nested `where`. One that cannot be applied raises.

    For example, `{"path": "lamps[?id=hall][0].on", "op": "eq", "value": true}` holds in the state `{"lamps": [{"id":
    "hall", "on": true}]}`.
    """
    source = criterion.get("source", "state")
    op = criterion["op"]
    if source == "answer":
        found = MISSING if sources["answer"] is None else sources["answer"]
    else:
        found = resolve(sources[source] if item is MISSING else item, criterion.get("path", ""))
    wanted: Any = criterion.get("value")
    if "value_path" in criterion:
        wanted = resolve(sources["state"], criterion["value_path"])
    found = _extract(found, criterion.get("extract"))
    if wanted is MISSING:
        return False
    if found is MISSING:
        return op in _TRUE_IF_MISSING
    if op in ("exists", "absent"):
        return op == "exists"
    if op in _PLAIN:
        return bool(_PLAIN[op](found, wanted))
    if op in _LENGTH:
        return _LENGTH[op](len(found) if isinstance(found, str | list | dict) else 0, int(wanted))
    if op in ("set_eq", "multiset_eq"):
        left, right = (_rows(side, criterion.get("project")) for side in (found, wanted))
        return left == right if op == "multiset_eq" else set(left) == set(right)
    if op in WHERE_OPS:
        hits = [holds(criterion["where"], sources, each) for each in _as_list(found)]
        tests = {"any_where": any(hits), "all_where": all(hits), "none_where": not any(hits)}
        return tests[op] if op in tests else sum(hits) == int(wanted)
    first = _extract(found, "number")
    second = _extract(wanted, "number")
    if MISSING in (first, second):
        return False
    if op == "approx":
        return abs(first - second) <= float(criterion.get("tol", 1e-6))
    return _ORDER[op](first, second)


def _extract(value: Any, how: str | None) -> Any:
    """Return the number or numbers in a value, as `extract` asks, or `MISSING` if it has none that fits."""
    if how is None or value is MISSING:
        return value
    if how == "number" and not isinstance(value, str):
        return value if isinstance(value, int | float) and not isinstance(value, bool) else MISSING
    numbers = [float(each) for each in _NUMBER.findall(str(value).replace("\N{MINUS SIGN}", "-"))]
    if how == "numbers":
        return numbers
    return numbers[0] if len(numbers) == 1 or (numbers and how == "number") else MISSING


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _normalised(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split()).strip(" .\"'")


def _contains(found: Any, wanted: Any) -> bool:
    return str(wanted) in found if isinstance(found, str) else wanted in _as_list(found)


def _rows(value: Any, project: list[str] | None) -> Counter[Any]:
    """Count a list's items, each reduced to the paths in `project` if there are any."""

    def row(item: Any) -> Any:
        if not project:
            return item
        cells = [resolve(item, path) for path in project]
        return [None if cell is MISSING else cell for cell in cells]

    return Counter(_hashable(row(item)) for item in _as_list(value))


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
