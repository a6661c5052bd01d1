"""The rows of a CSV or TSV file. Every cell stays the text that was written, so 007 is not 7 and NA is not missing."""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass
from glob import escape
from itertools import islice
from pathlib import Path
from typing import Any

from clawtree.bench.tables.columns import column_key
from clawtree.bench.tables.library import using_datasets
from clawtree.bench.tables.rows import Row, Rows
from clawtree.core.errors import InputError, require
from clawtree.core.reading.json_records import peek_text
from clawtree.core.storage.disk import not_utf8

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20


@dataclass(frozen=True)
class _Header:
    """A line that may name the columns."""

    line: int
    delimiter: str
    columns: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.columns))


class CsvRows:
    """The `Rows` of a CSV file. `cells` is a `datasets.Dataset` with one column more than the header has."""

    def __init__(self, path: Path, columns: list[str], cells: Any) -> None:
        self._path = path
        self._columns = columns
        self._cells = cells

    def where(self, index: int) -> str:
        return f"{self._path}, row {index + 1}"

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: int) -> Row:
        cells = [(cell or "").replace("\r\n", "\n") for cell in self._cells[index].values()]
        require(
            not cells[-1].strip(),
            f"{self.where(index)} has more cells than the header; put quotes around a cell with a delimiter in it",
        )
        return {name: cell for name, cell in zip(self._columns, cells, strict=False) if name}


def read_csv_rows(path: Path, expected: Collection[str] = ()) -> Rows:
    """Read a CSV file. Its header is the first line that names an `expected` column, so a title may stand above it."""
    with path.open("rb") as file:
        if b"\0" in file.read(4):
            raise not_utf8(path, 1)
    header = _find_header(path, {column_key(name) for name in expected})
    for name in filter(None, header.columns):
        require(header.columns.count(name) == 1, f"{path} has two columns called {name}; keep one")
    names = [str(number) for number in range(len(header.columns) + 1)]
    with using_datasets(
        f"{path} cannot be read as CSV", "save it as UTF-8, with rows, and check its quotes"
    ) as datasets:
        cells = datasets.load_dataset(
            "csv",
            data_files=escape(str(path)),
            split="train",
            sep=header.delimiter,
            skiprows=header.line,
            header=None,
            names=names,
            features=datasets.Features(dict.fromkeys(names, datasets.Value("string"))),
            na_filter=False,
            skipinitialspace=True,
        )
        return CsvRows(path, header.columns, _without_blank_rows(cells))


def _find_header(path: Path, expected: Collection[str]) -> _Header:
    lines = islice(io.StringIO(peek_text(path, 1 << 16)), _MAX_HEADER_LINE)
    headers = [_as_header(number, line) for number, line in enumerate(lines, 1)]
    filled = [header for header in headers if header.width]
    if not filled:
        raise InputError(f"{path} is empty; give it a line that names the columns, and rows below that")
    return next(
        (header for header in filled if any(column_key(name) in expected for name in header.columns)), filled[0]
    )


def _as_header(number: int, line: str) -> _Header:
    """Split a line at the delimiter that gives it the most cells."""
    splits = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in _DELIMITERS}
    delimiter = max(splits, key=lambda each: len(splits[each]))
    return _Header(number, delimiter, [cell.strip() for cell in splits[delimiter]])


def _without_blank_rows(cells: Any) -> Any:
    """Drop the rows that hold only delimiters, which a spreadsheet writes for its empty ones."""
    import numpy as np
    from pyarrow import compute

    lengths = sum(compute.binary_length(column).fill_null(0).to_numpy() for column in cells.data.columns)
    return cells if np.all(lengths) else cells.select(np.flatnonzero(lengths), keep_in_memory=True)
