"""Parsing a request's JSON without its preamble: the tools and the system prompt, which every call repeats.

A preamble is most of a request. So its parts are parsed once, and cut out of later bodies:

    the body          {"messages":[{"role":"system","content":"You are..."},{"role":"user",...}],"tools":[...]}
    what is parsed    {"messages":["SECRET0",{"role":"user",...}],"tools":"SECRET1"}

Then the known values take the marks' places. A mark that is not found in its place shows that the cut was wrong, and
the whole body is parsed. So the result is always that of `parse_json`, but for sharing objects with other requests.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import orjson
import xxhash
from cachetools import LRUCache

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.fields import Json, parse_json

PART_BYTES = range(1 << 10, 1 << 20)
"""The sizes of the parts that are remembered."""
CACHE_BYTES = 8 << 20
MAX_CLIENTS = 10_000
_HEAD_BYTES = 64
_MARK = secrets.token_hex(12)

_Path = tuple[str] | tuple[str, int]
_PATHS: list[_Path] = [("tools",), ("system",), ("instructions",), ("systemInstruction",), ("messages", 0)]


@dataclass(frozen=True)
class _Part:
    """A value, and its compact JSON."""

    text: bytes
    value: Any


@dataclass(frozen=True, order=True)
class _Place:
    """The place at which a part stood in a client's request. The conversation grows either before it or behind it."""

    from_start: int
    from_end: int
    path: _Path
    part: int
    """The digest of its text."""


class BodyParser:
    """A JSON parser that remembers preambles. What it returns must not be changed, below the body's own fields."""

    def __init__(self) -> None:
        self._parts: LRUCache[int, _Part] = LRUCache(CACHE_BYTES, getsizeof=lambda part: len(part.text))
        self._places: LRUCache[str, list[_Place]] = LRUCache(MAX_CLIENTS)

    def parse(self, data: bytes, client: str) -> Json:
        """Parse a body, given the name of who sent it. Raises `ApiError` if it is no JSON object."""
        body = self._parse_around_parts(data, self._places.get(client, []))
        if body is None:
            body = parse_json(data)
            self._places[client] = sorted(filter(None, (self._share(body, data, path) for path in _PATHS)))
        return body

    def _parse_around_parts(self, data: bytes, places: list[_Place]) -> Json | None:
        """Parse what lies around the known parts. Return `None` if there are none, or they are not in their places."""
        pieces = []
        cut: list[tuple[_Path, _Part]] = []
        end = 0
        for place in places:
            part = self._parts.get(place.part)
            if part is None:
                continue
            for start in (place.from_start, len(data) - place.from_end):
                if start >= end and data.startswith(part.text, start):
                    pieces += [data[end:start], f'"{_MARK}{len(cut)}"'.encode()]
                    cut.append((place.path, part))
                    end = start + len(part.text)
                    break
        if not cut:
            return None
        try:
            body = parse_json(b"".join([*pieces, data[end:]]))
        except ApiError:
            return None
        for number, (path, part) in enumerate(cut):
            if _get(body, path) != f"{_MARK}{number}":
                return None
            _put(body, path, part.value)
        return body

    def _share(self, body: Json, data: bytes, path: _Path) -> _Place | None:
        """Swap the value at a path for its known equal, or remember it. Return its place, if it was sent compactly."""
        value = _get(body, path)
        if not value:
            return None
        try:
            text = orjson.dumps(value)
        except orjson.JSONEncodeError:  # It is nested too deeply.
            return None
        if len(text) not in PART_BYTES:
            return None
        digest = xxhash.xxh3_64_intdigest(text)
        known = self._parts.get(digest)
        if known and known.text == text:
            _put(body, path, known.value)
        else:
            self._parts[digest] = _Part(text, value)
        start = data.find(text[:_HEAD_BYTES])
        if start < 0 or not data.startswith(text, start):
            return None
        return _Place(start, len(data) - start, path, digest)


def _get(body: Json, path: _Path) -> Any:
    value = body.get(path[0])
    if len(path) == 1:
        return value
    return value[path[1]] if type(value) is list and value else None


def _put(body: Json, path: _Path, value: Any) -> None:
    if len(path) == 1:
        body[path[0]] = value
    else:
        body[path[0]][path[1]] = value
