"""A diff of two states.

A change is named by its dotted path. In a list whose items have an `id`, that stands for the position: an edit is
`tickets.t2.seat`, a removal `tickets.t2`, a new item `tickets.+`, and a new order `tickets.order`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clawtree.bench.gui_tasks.apps.paths import MISSING

TRANSIENT = ("meta", "ui", "derived")
"""The parts of a state that hold nothing of the user's: counters, the open screen, and what follows from the rest."""


def side_effects(before: Mapping[str, Any], after: Mapping[str, Any], allowed: Sequence[str]) -> list[str]:
    """Return the changes that no allowed path covers.

    A path allows all that lies below it. One that ends in `+` allows one new item, each time that it is given.
    """
    remaining = [*allowed, *TRANSIENT]
    unwanted = []
    for change in _changes(dict(before), dict(after), ""):
        if change in remaining and change.endswith(".+"):
            remaining.remove(change)
        elif not any(f"{change}.".startswith(f"{path}.") for path in remaining):
            unwanted.append(change)
    return unwanted


def too_wide(before: Mapping[str, Any], after: Mapping[str, Any], allowed: Sequence[str]) -> list[str]:
    """Return the allowed paths that cover a list item which the solution, from `before` to `after`, leaves alone."""
    changed = [f"{change}." for change in _changes(dict(before), dict(after), "")]
    lasting = {key: value for key, value in before.items() if key not in TRANSIENT}
    alone = [
        item
        for item in _item_paths(lasting, "")
        if not any(change.startswith(item) or item.startswith(change) for change in changed)
    ]
    return [path for path in allowed if any(item.startswith(f"{path}.") for item in alone)]


def _item_paths(value: Any, prefix: str) -> Iterator[str]:
    """Yield the path of each item of the outermost lists."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _item_paths(part, f"{prefix}{key}.")
    else:
        yield from (f"{prefix}{key}." for key in _by_id(value) or ())


def _changes(before: Any, after: Any, prefix: str) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes(before.get(key, MISSING), after.get(key, MISSING), f"{prefix}{key}.")
        return
    old = _by_id(before)
    new = _by_id(after)
    if old is not None and new is not None:
        yield from _changes(old, {key: item for key, item in new.items() if key in old}, prefix)
        yield from (f"{prefix}+" for key in new if key not in old)
        if [key for key in old if key in new] != [key for key in new if key in old]:
            yield f"{prefix}order"
    else:
        yield prefix.removesuffix(".")


def _by_id(value: Any) -> dict[str, Any] | None:
    """Return a list's items by their `id`, or `None` unless each has one of its own."""
    if not (isinstance(value, list) and all(isinstance(item, dict) and "id" in item for item in value)):
        return None
    items = {str(item["id"]): item for item in value}
    return items if len(items) == len(value) else None
