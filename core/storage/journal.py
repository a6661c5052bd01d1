"""An append-only file of JSON lines that survives a crash in the middle of a write."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from clawtree.core.errors import InputError, require

T = TypeVar("T")
Migration = Callable[[int, dict[str, Any]], dict[str, Any]]
"""A function from a line's stored version and fields to the fields of the current version."""


@dataclass(frozen=True)
class Journal:
    """A file with one JSON value on each line. It has one writer at a time, and any number of readers.

    A crash can leave a torn last line. Readers skip it, and the next `append` starts a new line after it, so the
    file only grows and can be mirrored by its length. A writer whose file other programs read, or who wants
    `read(strict=True)`, calls `drop_torn_line` before its first append.
    """

    path: Path
    durable: bool = True
    """Whether `append` waits until the line is on the disk."""

    def append(self, line: Mapping[str, Any]) -> None:
        """Add one line, creating the file and its folder if need be."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read() not in (b"", b"\n"):
                file.write(b"\n")
            file.write(json.dumps(line).encode() + b"\n")
            if self.durable:
                file.flush()
                os.fsync(file.fileno())

    def read(self, *, strict: bool = False) -> Iterator[tuple[int, Any]]:
        """Yield each line's number and value, oldest first. A missing file has no lines.

        A line that is not JSON is skipped. With `strict` that holds only for a torn last line, and any other is an
        error.
        """
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    value = json.loads(text)
                except ValueError:
                    if strict and text.strip() and text.endswith(b"\n"):
                        raise InputError(f"{self.path}, line {number} is damaged; restore the file") from None
                    continue
                yield number, value

    def drop_torn_line(self) -> None:
        """Cut off an unfinished last line. A last line that lacks only its line end is kept."""
        if not self.path.exists():
            return
        data = self.path.read_bytes()
        last = data.rpartition(b"\n")[2]
        try:
            json.loads(last)
        except ValueError:
            if last:
                os.truncate(self.path, len(data) - len(last))

    def append_record(self, version: int, fields: Mapping[str, Any]) -> None:
        """Add a line that carries its own format version."""
        self.append({"version": version, **fields})

    def read_records(self, version: int, build: Callable[..., T], migrate: Migration | None = None) -> list[T]:
        """Return what `append_record` wrote, oldest first, with each line's fields passed to `build`.

        A line of an older version goes through `migrate` first, and one of a newer version is refused.
        """
        records = []
        for _, fields in self.read():
            try:
                stored = fields.pop("version")
                require(stored <= version, f"{self.path} has format version {stored}; upgrade Clawtree")
                if migrate and stored < version:
                    fields = migrate(stored, fields)
                records.append(build(**fields))
            except (KeyError, TypeError, AttributeError, ValueError):
                raise InputError(f"{self.path} is damaged; restore it, or name another run.dir") from None
        return records
