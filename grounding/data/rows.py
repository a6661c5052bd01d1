"""The records in a JSON list or a JSON Lines file, which may be gzipped, or in a folder of them."""

import gzip
import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.core.reading.json_records import records
from clawtree.core.storage.disk import not_utf8

_DATA_FILE = re.compile(r"[^.].*\.jsonl?(\.gz)?", re.IGNORECASE)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """One record of a file, with its place for error messages."""

    path: Path
    line: int
    index: int
    fields: fields.Fields

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"


def read_rows(path: Path) -> list[Row]:
    """Return the records of a file, or of all JSON and JSON Lines files in a folder."""
    require(path.exists(), f"{path} does not exist; correct the path")
    try:
        files = sorted(each for each in path.iterdir() if _DATA_FILE.fullmatch(each.name)) if path.is_dir() else [path]
        rows = [row for file in files for row in _rows(file)]
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}") from None
    require(rows, f"{path} holds no records; give a JSON or JSON Lines file, or a folder of them")
    return rows


def note_repeats(path: Path, rows: int, items: int) -> None:
    if rows > items:
        log.warning("%s has %d rows for %d items; of an item's rows, only the last counts", path, rows, items)


def _rows(path: Path) -> Iterator[Row]:
    with _unzipped(path) as plain:
        for index, (record, text) in enumerate(records(plain)):
            where = f"{path}, line {record.line}"
            if _UNDECODED_BYTE.search(text):
                raise not_utf8(path, record.line)
            value = fields.parse_json(path, text.removeprefix("\ufeff"), record.line)
            yield Row(path, record.line, index, fields.table(where, "a record", value))


@contextmanager
def _unzipped(path: Path) -> Iterator[Path]:
    """Yield the path of a file's plain text, which for a gzipped file is a temporary one."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    if not zipped:
        yield path
        return
    with tempfile.NamedTemporaryFile(suffix=Path(path.stem).suffix) as plain:
        try:
            with gzip.open(path) as file:
                shutil.copyfileobj(file, plain)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file ({error}); fetch it again") from None
        plain.flush()
        yield Path(plain.name)
