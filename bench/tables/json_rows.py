"""The rows of JSON Lines and of a JSON list, with each value exactly as it was written.

`datasets` would give every row one schema, which turns "2024-01-05" into a time and 3 into 3.0, and one bad line would
spoil the file. So only the line ends are found at once, without parsing anything.
"""

from pathlib import Path

import numpy as np

from clawtree.bench.tables.rows import Row, Rows, require_row
from clawtree.core.errors import ClawtreeError
from clawtree.core.reading.fields import parse_json
from clawtree.core.reading.json_records import peek_text, records
from clawtree.core.storage.disk import not_utf8

_BLOCK_BYTES = 1 << 20
_BLANK = b"\xef\xbb\xbf \t\r\n"


def read_json_rows(path: Path) -> Rows:
    first_line = peek_text(path, 1 << 16).lstrip().partition("\n")[0].strip()
    with path.open("rb") as file:
        head = file.read(1 << 16)
    if b"\0" in head[:4]:
        raise not_utf8(path, 1)
    ends_lines_with_cr = b"\r" in head and b"\n" not in head
    is_one_document = first_line.startswith("[") or (path.suffix.lower() == ".json" and not first_line.endswith("}"))
    if is_one_document or first_line == "{" or ends_lines_with_cr:
        spans = [(record.start, record.start + record.size, record.line) for record, _ in records(path)]
        return JsonRows(path, np.array(spans, dtype=np.int64).reshape(-1, 3))
    return JsonRows(path, _filled_lines(path))


class JsonRows:
    """The `Rows` of a JSON file. `spans` has each row's first byte, the byte after its last, and its line."""

    def __init__(self, path: Path, spans: np.ndarray) -> None:
        self._path = path
        self._spans = spans
        self._stamp = _stamp(path)

    def where(self, index: int) -> str:
        return f"{self._path}, line {self._spans[index, 2]}"

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: int) -> Row:
        start, end, line = self._spans[index].tolist()
        if _stamp(self._path) != self._stamp:  # No `InputError`, for which the row would be skipped.
            raise ClawtreeError(f"{self._path} has changed since it was loaded; start again")
        with self._path.open("rb") as file:
            file.seek(start)
            data = file.read(end - start)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise not_utf8(self._path, line) from None
        return require_row(self.where(index), parse_json(self._path, text, line, unique=True))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _filled_lines(path: Path) -> np.ndarray:
    """Return the spans of the lines that are not blank. Only one that does not begin with `{` is looked at."""
    starts = [np.zeros(1, dtype=np.int64)]
    opens_object = [np.zeros(1, dtype=bool)]
    size = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            data = np.frombuffer(block, dtype=np.uint8)
            after_ends = np.flatnonzero(data == ord("\n")) + 1
            starts.append(after_ends + size)
            opens_object.append(data.take(after_ends, mode="clip") == ord("{"))
            size += len(block)
        bounds = np.concatenate([*starts, [size]])
        is_filled = np.concatenate(opens_object)
        for number in np.flatnonzero(~is_filled):
            file.seek(bounds[number])
            is_filled[number] = bool(file.read(bounds[number + 1] - bounds[number]).strip(_BLANK))
    numbers = np.flatnonzero(is_filled)
    return np.stack([bounds[numbers], bounds[numbers + 1], numbers + 1], axis=1)
