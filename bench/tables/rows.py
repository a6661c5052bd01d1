"""The rows of a table, whatever it is stored as. A row is read only when it is indexed."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol

from clawtree.core.errors import InputError

Row = dict[str, Any]


class Rows(Protocol):
    """A picklable sequence of rows. Indexing a row that is malformed raises `InputError`, and spoils no other."""

    def where(self, index: int) -> str:
        """Return the row's place, for messages."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Row: ...


class IndexedRows:
    """The `Rows` of a list of dicts or of a `datasets.Dataset`. `name` stands for them in messages."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self._name = name
        self._rows = rows

    def where(self, index: int) -> str:
        return f"{self._name}, row {index + 1}"

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return require_row(self.where(index), self._rows[index])


class JoinedRows:
    """The `Rows` of several files, one after another."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]

    def where(self, index: int) -> str:
        part, offset = self._locate(index)
        return part.where(offset)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Row:
        part, offset = self._locate(index)
        return part[offset]

    def _locate(self, index: int) -> tuple[Rows, int]:
        number = bisect_right(self._starts, index) - 1
        return self._parts[number], index - self._starts[number]


def each_row(rows: Rows) -> Iterator[Row]:
    return (rows[index] for index in range(len(rows)))


def require_row(where: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise InputError(f'{where} has no named columns; write each row as an object, such as {{"prompt": ...}}')
    return value
