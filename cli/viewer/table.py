"""One page of the table of rollouts, filtered and sorted."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.errors import chosen, require
from clawtree.core.storage.index.rows import RolloutSummary

PAGE_ROWS = 50
_CHOICES = ("harness", "phase", "end")
_SORTS = ("finished", "task", "harness", "phase", "version", "group", "score", "end", "calls", "wall_s")


def table(run: ViewedRun, query: Mapping[str, str]) -> dict[str, Any]:
    """Return the page of rows that the query asks for, with the choices for its filters."""
    everything = run.index.rows[:]
    rows = _sorted(_filtered(everything, query), query.get("sort", "-finished"))
    pages = max(math.ceil(len(rows) / PAGE_ROWS), 1)
    page = min(max(int(_number(query, "page") or 1), 1), pages)
    invalidated = run.invalidated()
    return {
        "rows": [
            row._asdict() | {"void": row.id in invalidated} for row in rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
        ],
        "matching": len(rows),
        "total": len(everything),
        "page": page,
        "pages": pages,
        "choices": {name: sorted(set(map(attrgetter(name), everything)) - {""}) for name in _CHOICES},
    }


def _filtered(rows: list[RolloutSummary], query: Mapping[str, str]) -> list[RolloutSummary]:
    wanted: dict[str, object] = {name: query.get(name) for name in _CHOICES}
    wanted |= {name: _number(query, name) for name in ("version", "group")}
    for name, value in wanted.items():
        if value is not None:
            field = attrgetter(name)
            rows = [row for row in rows if field(row) == value]
    if text := query.get("text", "").strip().casefold():
        rows = [row for row in rows if text in row.task.casefold() or row.id.startswith(text)]
    if (low := _number(query, "low")) is not None:
        rows = [row for row in rows if row.score is not None and row.score >= low]
    if (high := _number(query, "high")) is not None:
        rows = [row for row in rows if row.score is not None and row.score <= high]
    return rows


def _sorted(rows: list[RolloutSummary], order: str) -> list[RolloutSummary]:
    """Sort by the column `order`, descending if it begins with `-`. Rollouts without a score come last."""
    name = chosen("sort", order.removeprefix("-"), _SORTS)
    descending = order.startswith("-")
    if name == "finished":
        return rows[::-1] if descending else rows
    field = attrgetter(name)
    known = sorted((row for row in rows if field(row) is not None), key=field, reverse=descending)
    return known + [row for row in rows if field(row) is None]


def _number(query: Mapping[str, str], name: str) -> float | None:
    if name not in query:
        return None
    try:
        value = float(query[name])
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"{name}={query[name][:40]} is not valid; give a number")
    return value
