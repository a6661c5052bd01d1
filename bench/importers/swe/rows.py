"""Telling the SWE formats apart, row by row. To add one, write its `read` and list it here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from clawtree.bench.formats.importable import are_swe_columns
from clawtree.bench.importers.draft import Draft, Entry, refused
from clawtree.bench.importers.swe import r2e_gym, swe_bench, swe_gym, swe_smith
from clawtree.bench.importers.swe.instance import Instance
from clawtree.bench.importers.swe.task import draft_task
from clawtree.bench.tables.rows import Rows
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, table, text


def _instance_id(where: str, row: Fields) -> str:
    return text(where, row, "instance_id", "the task's id").strip()


@dataclass(frozen=True)
class RowFormat:
    """One data set's kind of row."""

    name: str
    recognises: Callable[[Fields], bool]
    read: Callable[[str, Fields, str], Instance]
    """Reads a row, given its place, its fields and its task's name."""
    task_name: Callable[[str, Fields], str] = _instance_id


FORMATS = [
    RowFormat("R2E-Gym", lambda row: "expected_output_json" in row, r2e_gym.read, r2e_gym.name_of),
    RowFormat("SWE-smith", lambda row: not row.get("test_patch"), swe_smith.read),
    RowFormat("SWE-Gym", lambda row: str(row.get("repo")).lower() in swe_gym.SUITES, swe_gym.read),
    RowFormat("SWE-bench", lambda row: True, swe_bench.read),
]
"""A row has the first format that recognises it."""
_PROBED_ROWS = 20


def holds_swe_rows(rows: Rows) -> bool:
    """Return whether any of the first rows is in a SWE format, so that another table is refused once and at once."""
    for index in range(min(len(rows), _PROBED_ROWS)):
        try:
            if are_swe_columns(rows[index]):
                return True
        except InputError:
            continue
    return False


def find_entries(rows: Rows) -> Iterator[Entry]:
    for index in range(len(rows)):
        where = rows.where(index)
        try:
            row = table(where, "a row", rows[index])
            require(are_swe_columns(row), f"{where} has neither FAIL_TO_PASS nor expected_output_json")
            format = next(format for format in FORMATS if format.recognises(row))
            name = format.task_name(where, row)
        except InputError as error:
            yield refused(f"row {index + 1}", error)
        else:
            yield Entry(name, partial(_convert, where, row, name, format))


def _convert(where: str, row: Fields, name: str, format: RowFormat) -> Draft:
    return draft_task(where, format.name, format.read(where, row, name))
