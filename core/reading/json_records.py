"""The records of a JSON Lines file or a JSON list, found once and then read one at a time by their position.

JSON Lines are streamed, and a bad line spoils no other. A list is read whole, and ends at its first syntax error.
"""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import parse_json
from clawtree.core.storage.disk import not_utf8

MAX_RECORD_BYTES = 256 << 20
MAX_LIST_BYTES = 1 << 30
_VALUE_START = re.compile(r"[^\s,]")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class Record:
    """The position of one JSON value in a file. `start` and `size` are in bytes."""

    path: Path
    line: int
    start: int
    size: int
    checksum: int

    def text(self) -> str:
        """Read the value's text again, and refuse it if the file has changed."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        require(zlib.crc32(data) == self.checksum, f"{self.path} has changed since it was loaded; start again")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise not_utf8(self.path, self.line) from None


def peek_text(path: Path, size: int) -> str:
    """Return the start of a file as text, to recognise its format.

    Bytes that are no text are dropped. So a file that is not UTF-8 is still recognised, and its reader then refuses
    it by name. Otherwise it would be skipped in silence.
    """
    with path.open("rb") as file:
        text = file.read(size).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def records(path: Path, max_bytes: int = MAX_RECORD_BYTES) -> Iterator[tuple[Record, str]]:
    """Yield each record with its unparsed text. A record of over `max_bytes` is refused."""
    first_line = peek_text(path, 4096).lstrip().partition("\n")[0].strip()
    is_one_document = path.suffix.lower() == ".json" or first_line.startswith("[") or first_line == "{"
    line = 1
    start = 0
    # Bad bytes and line ends pass through unchanged, so that positions are exact. `Record.text` refuses the former.
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        if "\0" in file.read(4):  # Not even one line of such a file can be told from the next.
            raise not_utf8(path, 1)
        file.seek(0)
        pieces = _values(path, file) if is_one_document else _lines(file, max_bytes)
        for piece, is_value in pieces:
            data = piece.encode(errors="surrogateescape")
            if len(data) > max_bytes:
                raise InputError(f"{path}, line {line} has over {max_bytes >> 20} MB; make that record smaller")
            if is_value:
                yield Record(path, line, start, len(data), zlib.crc32(data)), piece
            line += piece.count("\n") if is_one_document else 1
            start += len(data)


def _lines(file: TextIO, max_bytes: int) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it holds anything. A line that is too long is not read to its end."""
    while line := file.readline(max_bytes + 1):
        yield line, bool(line.strip("\ufeff \t\r\n"))


def _values(path: Path, file: TextIO) -> Iterator[tuple[str, bool]]:
    """Yield the text of a list, or of values that follow each other, in pieces: values, and the gaps between them."""
    require(
        path.stat().st_size <= MAX_LIST_BYTES,
        f"{path} is a JSON document of over {MAX_LIST_BYTES >> 20} MB; save it as JSON Lines, in a .jsonl file",
    )
    text = file.read()
    start = _next_value(text, 1 if text.startswith("\ufeff") else 0)
    is_list = text.startswith("[", start)
    if is_list:
        start = _next_value(text, start + 1)
    end = 0
    while start < len(text):
        if is_list and text[start] == "]" and _next_value(text, start + 1) == len(text):
            return
        yield text[end:start], False
        try:
            end = _DECODER.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            parse_json(path, text[start:], first_line=text.count("\n", 0, start) + 1)  # Raises the user's error.
            raise
        yield text[start:end], True
        start = _next_value(text, end)


def _next_value(text: str, position: int) -> int:
    found = _VALUE_START.search(text, position)
    return found.start() if found else len(text)
