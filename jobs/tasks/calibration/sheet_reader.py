"""Reading a review sheet back, as a spreadsheet saved it.

The order of rows and columns, letter case, blank rows and titles above the header do not matter, and only the columns
`decision` and `key` must remain. A sheet is refused for an unknown decision, for a decision or a note without a known
key, and for an id beside another task's key. Only cell values are read: formatting, comments and other worksheets stay
in the copy under `earlier/`.
"""

import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from openpyxl import load_workbook

from clawtree.core.errors import InputError, require
from clawtree.jobs.tasks.calibration.csv_sheet import looks_like_value, read_csv, unescape
from clawtree.jobs.tasks.calibration.sheet import COLUMNS, KEY, SHEET_VERSION, Decision, Table, short_digest

_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("accept", "accepted", "yes", "y", "true", "1", "keep"), "accept"),
    **dict.fromkeys(("reject", "rejected", "no", "n", "false", "0", "drop"), "reject"),
}


@dataclass(frozen=True)
class ReviewedRow:
    """What the reviewer left in one row."""

    where: str
    """The file and the row's number, for messages."""
    task: str
    digest: str
    """The digest of the task as the row shows it."""
    decision: Decision | None
    notes: str | None
    """The notes, or `None` if their column was removed."""
    columns: dict[str, str]


@dataclass(frozen=True)
class Sheet:
    """A sheet as it was read."""

    path: Path
    data: bytes
    cells: list[list[str]]
    rows: list[ReviewedRow]
    added_columns: list[str]

    def holds(self, table: Table) -> bool:
        """Return whether the sheet already has exactly these cells."""
        return self.cells == [list(map(_as_text, row)) for row in table]


def read_sheet(path: Path, ids: Iterable[str]) -> Sheet:
    """Read a workbook or a CSV file. `ids` are all the tasks that it may name."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    is_csv = path.suffix == ".csv"
    cells = read_csv(path, data, _is_header) if is_csv else _read_workbook(path, data)
    require(
        cells,
        f"{path}: no row names the columns `decision` and `key`; restore them, "
        "or move the file away to get a new one with the decisions read so far",
    )
    header_at = next(index for index, row in enumerate(cells) if _is_header(row))
    header = cells[header_at]
    width = max(map(len, cells))
    names = _column_names(path, _padded(header, width))
    tasks = {short_digest(task): task for task in ids}
    rows = []
    for index, row in enumerate(cells):
        # Sorting can move tasks above the header. A row there that has no key is a title.
        is_title = index < header_at and not any(KEY.fullmatch(cell.lower()) for cell in row)
        if is_title or _is_header(row):
            continue
        by_name = dict(zip(names, _padded(row, width), strict=True))
        if reviewed := _reviewed_row(f"{path}, row {index + 1}", by_name, tasks, is_csv=is_csv):
            rows.append(reviewed)
    added_columns = [name for name, cell in zip(names, header, strict=False) if cell and name not in COLUMNS]
    return Sheet(path, data, cells, rows, added_columns)


def _read_workbook(path: Path, data: bytes) -> list[list[str]]:
    """Return the rows of the first worksheet that has a header, or none. A formula gives its last value."""
    try:
        workbook = load_workbook(io.BytesIO(data), data_only=True)
    except Exception as error:  # Each layer, from zip to XML, has errors of its own.
        raise InputError(f"{path} is not a workbook ({error}); save it as .xlsx") from None
    for worksheet in workbook.worksheets:
        rows = [list(map(_as_text, row)) for row in worksheet.iter_rows(values_only=True)]
        if any(map(_is_header, rows)):
            return rows
    return []


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value).strip()


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _normalized(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold().strip(" '.\u200b\ufeff")


def _is_header(cells: list[str]) -> bool:
    return {"decision", "key"} <= {_normalized(cell) for cell in cells if len(cell) < 20}


def _column_names(path: Path, header: list[str]) -> list[str]:
    names = []
    for number, cell in enumerate(header, 1):
        standard = _normalized(cell).replace(" ", "_").replace("-", "_")
        if standard in COLUMNS:
            names.append(standard)
        else:
            names.append(unescape(cell) or f"column {number}")
    for name, count in Counter(names).items():
        require(count == 1, f"{path}: {count} columns are named `{name}`; rename all but one")
    return names


def _reviewed_row(where: str, row: Mapping[str, str], tasks: Mapping[str, str], is_csv: bool) -> ReviewedRow | None:
    """Check one row, and return it, or `None` if it is about no task, as a blank row or a total is."""
    key = KEY.fullmatch(_normalized(row["key"]))
    decision = _normalized(row["decision"])
    version = int(key[1]) if key else SHEET_VERSION
    require(version <= SHEET_VERSION, f"{where}: the sheet has format version {version}; upgrade Clawtree")
    if not key or key[2] not in tasks:
        require(
            not (decision or row.get("notes")),
            f"{where}: `{row['key'][:40]}` is not the key of a task of this calibration; "
            "restore the row's `key` cell, or remove the row",
        )
        return None
    task = tasks[key[2]]
    has_been_csv = is_csv or version == 1
    id_may_be_converted = has_been_csv and looks_like_value(task) and not row.get("id", "").startswith("'")
    if version == 1:
        row = {name: unescape(cell) for name, cell in row.items()}
    shown_id = row.get("id", "")
    require(
        shown_id == task or id_may_be_converted or short_digest(shown_id) not in tasks,
        f"{where}: the id is {shown_id}, but the key is that of {task}; undo any sorting of only some columns",
    )
    require(
        not decision or decision in _DECISIONS,
        f"{where}: `{row['decision'][:40]}` is no decision on {task}; write accept or reject, or leave the cell empty",
    )
    return ReviewedRow(
        where=where,
        task=task,
        digest=key[3],
        decision=_DECISIONS.get(decision),
        notes=row.get("notes"),
        columns={name: text for name, text in row.items() if text and name not in COLUMNS},
    )
