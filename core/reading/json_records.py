"""The values in a JSON Lines file or a JSON list, found once and then read one at a time by their position."""

import codecs
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from clawtree.core.errors import InputError, require

_CHUNK = 1 << 20
_LONGEST_WORD = 32
"""A number, an escape or a word such as `false` that ends this near to the end of a chunk may have been cut."""
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

MAX_RECORD_BYTES = 256 << 20


@dataclass(frozen=True)
class Record:
    path: Path
    encoding: str
    line: int
    start: int
    size: int
    checksum: int

    def text(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        require(zlib.crc32(data) == self.checksum, f"{self.path} has changed since it was loaded; start again")
        try:
            return data.decode(self.encoding).lstrip("\ufeff")
        except UnicodeDecodeError:
            raise InputError(f"{self.path}, line {self.line}: the text is not UTF-8; save it as UTF-8") from None


def encoding_of(head: bytes) -> str:
    return _ENCODINGS.get(head[:2], "utf-8")


def records(path: Path, max_bytes: int = MAX_RECORD_BYTES) -> Iterator[tuple[Record, str]]:
    """Yield each value with its text. One of over `max_bytes` is refused before much more of it is read."""
    with path.open("rb") as raw:
        head = raw.read(4096)
    encoding = encoding_of(head)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    first_line = re.split(r"[\r\n]", head.decode(encoding, "replace").lstrip("\ufeff \t\r\n"))[0].strip()
    spread = path.suffix.lower() == ".json" or first_line.startswith("[") or first_line == "{"
    split = _values if spread else _lines
    line = 1
    start = 0
    with path.open(encoding=encoding, errors=errors, newline="") as file:
        try:
            for piece, is_value in split(file, max_bytes):
                data = piece.encode(encoding, errors)
                if len(data) > max_bytes:
                    raise _TooLarge
                if is_value:
                    yield Record(path, encoding, line, start, len(data), zlib.crc32(data)), piece
                line += piece.count("\n") if spread else 1
                start += len(data)
        except _TooLarge:
            raise InputError(f"{path}, line {line} has over {max_bytes >> 20} MB; make that record smaller") from None


class _TooLarge(Exception):
    """A record has more than the limit."""


def _lines(file: TextIO, limit: int) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it holds anything."""
    while part := file.readline(_CHUNK):
        parts = [part]
        while len(part) == _CHUNK and not part.endswith(("\n", "\r")):
            if len(parts) * _CHUNK > limit:
                raise _TooLarge
            part = file.readline(_CHUNK)
            parts.append(part)
        line = "".join(parts)
        yield line, bool(line.strip("\ufeff \t\r\n\x1a"))


def _values(file: TextIO, limit: int) -> Iterator[tuple[str, bool]]:
    """Yield the whole text in pieces, each with whether it is a value or lies between two."""
    text = file.read(_CHUNK)
    start = _skip(text, 0)
    is_list = text.startswith("[", start)
    done = start + is_list
    yield text[:done], False
    is_whole = False
    while True:
        start = _skip(text, done)
        is_closed = is_list and text.startswith("]", start) and _skip(text, start + 1) == len(text)
        is_over = is_closed or start == len(text)
        if is_over and is_whole:
            return
        end = None if is_over else _end_of_value(text, start, is_whole)
        if end is not None:
            yield text[done:start], False
            yield text[start:end], True
            done = end
            continue
        text = text[done:]
        if len(text) > limit + _LONGEST_WORD:
            yield text[: start - done], False
            raise _TooLarge
        done = 0
        more = file.read(max(_CHUNK, min(len(text), limit - len(text))))
        is_whole = not more
        text += more


def _end_of_value(text: str, start: int, is_whole: bool) -> int | None:
    """Return where the value ends, or `None` if that takes more text.

    A value with a syntax error reaches to the next object that is indented as it is.
    """
    try:
        end = _DECODER.raw_decode(text, start)[1]
        return end if is_whole or end + _LONGEST_WORD < len(text) else None
    except json.JSONDecodeError as error:
        may_be_cut = error.msg.startswith("Unterminated string") or error.pos + _LONGEST_WORD >= len(text)
    except (ValueError, RecursionError):
        may_be_cut = False
    if may_be_cut and not is_whole:
        return None
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    end = text.find(f"\n{indent}{{", start)
    if end >= 0:
        return end
    return len(text) if is_whole else None


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position
