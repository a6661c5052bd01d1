"""Sorting a table, and cutting it into pages."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from clawtree.core.errors import chosen, require

PAGE_ROWS = 50

T = TypeVar("T")


def sorted_rows(rows: Sequence[T], order: str, keys: Mapping[str, Callable[[T], Any]]) -> list[T]:
    """Sort by the column `order`, descending if it begins with `-`. Rows without a value come last."""
    key = keys[chosen("sort", order.removeprefix("-"), keys)]
    known = sorted((row for row in rows if key(row) is not None), key=key, reverse=order.startswith("-"))
    return known if len(known) == len(rows) else known + [row for row in rows if key(row) is None]


def paged(rows: Sequence[T], query: Mapping[str, str], describe: Callable[[T], object]) -> dict[str, Any]:
    """Return the page that the query asks for, or the nearest that there is."""
    pages = max(math.ceil(len(rows) / PAGE_ROWS), 1)
    page = min(max(int(number_in(query, "page") or 1), 1), pages)
    shown = rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
    return {"rows": list(map(describe, shown)), "matching": len(rows), "page": page, "pages": pages}


def number_in(query: Mapping[str, str], name: str) -> float | None:
    if name not in query:
        return None
    try:
        value = float(query[name])
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"{name}={query[name][:40]} is not valid; give a number")
    return value
