"""The values in a JSON Lines file or a JSON list, found once and then read one at a time by their position."""

import codecs
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clawtree.core.errors import InputError, require

_BETWEEN = re.compile(r"[\s,\ufeff]*")
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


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


def records(path: Path) -> Iterator[tuple[Record, str]]:
    with path.open("rb") as raw:
        head = raw.read(4096)
    encoding = encoding_of(head)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    first_line = re.split(r"[\r\n]", head.decode(encoding, "replace").lstrip("\ufeff \t\r\n"))[0].strip()
    with path.open(encoding=encoding, errors=errors, newline="") as file:
        spread = path.suffix.lower() == ".json" or first_line.startswith("[") or first_line == "{"
        pieces = _values(file.read()) if spread else ((line, bool(line.strip("\ufeff \t\r\n\x1a"))) for line in file)
        line, start = 1, 0
        for piece, is_value in pieces:
            data = piece.encode(encoding, errors)
            if is_value:
                yield Record(path, encoding, line, start, len(data), zlib.crc32(data)), piece
            line, start = line + (piece.count("\n") if spread else 1), start + len(data)


def _values(text: str) -> Iterator[tuple[str, bool]]:
    """The whole text in pieces. One with a syntax error reaches to the next object that is indented as it is."""
    decoder, done = json.JSONDecoder(strict=False), 0
    start = _skip(text, 0)
    is_list = text.startswith("[", start)
    start = _skip(text, start + is_list)
    while start < len(text) and not (is_list and text[start] == "]" and _skip(text, start + 1) == len(text)):
        try:
            end = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            indent = text[text.rfind("\n", 0, start) + 1 : start]
            end = text.find(f"\n{indent}{{", start)
            end = len(text) if end < 0 else end
        yield text[done:start], False
        yield text[start:end], True
        done, start = end, _skip(text, end)


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position
