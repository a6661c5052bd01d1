"""A small file of versioned JSON lines that is only appended to."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from clawtree.core.errors import InputError, require

T = TypeVar("T")


def append_record(path: Path, version: int, record: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read() not in (b"", b"\n"):  # A crash tore the last line.
            file.write(b"\n")
        file.write(json.dumps({"version": version, **record}).encode() + b"\n")


def read_records(path: Path, version: int, build: Callable[..., T]) -> list[T]:
    """Oldest first, each built from its line's fields. A torn line is passed over."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            fields = json.loads(line)
        except ValueError:
            continue
        try:
            stored = fields.pop("version")
            require(stored <= version, f"{path} has format version {stored}; upgrade Clawtree")
            records.append(build(**fields))
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged; restore it, or name another run.dir") from None
    return records
