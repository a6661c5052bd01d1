"""Working on a harness's tools once, though they come with every call.

`server/preambles.py` gives every request with the same tools the same JSON objects. What is made from those objects
can therefore be looked up by their identity, and so can whatever is made from that in turn.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import orjson
from cachetools import LRUCache

Item = TypeVar("Item")
T = TypeVar("T")
CACHE_BYTES = 4 << 20
"""The most items, by the size of their JSON, for which one function's results are kept."""
_ENTRY_BYTES = 500


class _Entry(NamedTuple):
    """A function's argument and its result."""

    items: tuple[Any, ...]
    """The items are held so that no other object can have their ids."""
    result: Any
    size: int


def remembered(function: Callable[[Sequence[Item]], T]) -> Callable[[Sequence[Item]], T]:
    """Have a function give the same result for the very same objects. Neither they nor the result may be changed."""
    known: LRUCache[tuple[int, ...], _Entry] = LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry.size)

    @wraps(function)
    def look_up(items: Sequence[Item]) -> T:
        key = tuple(map(id, items))
        if entry := known.get(key):
            return entry.result
        result = function(items)
        try:
            size = len(orjson.dumps(items)) + _ENTRY_BYTES
        except orjson.JSONEncodeError:  # A field that nothing reads may be nested too deeply.
            return result
        if size <= CACHE_BYTES:
            known[key] = _Entry(tuple(items), result, size)
        return result

    return look_up
