"""The sheet in a calibration's folder: reading it, joining it with the rule's rows, and replacing it.

A `review.csv` is read too, and then moved to `earlier/`. That migrates a folder of version 1. If both files are
there, their rows add up, and a decision on which they disagree is refused.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import require
from clawtree.core.storage.disk import next_number, sync, write_shared
from clawtree.jobs.tasks.calibration.sheet import SheetRow, build_table, render_workbook
from clawtree.jobs.tasks.calibration.sheet_reader import ReviewedRow, Sheet, read_sheet
from clawtree.jobs.tasks.calibration.state import CalibrationState, TaskReview, write_state

SHEET = "review.xlsx"
CSV_SHEET = "review.csv"
_UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".tsv", ".txt")
_ORDER = ("keep", "undecided", "drop", "gone")

log = logging.getLogger(__name__)


def check_sheet(folder: Path, state: CalibrationState, ids: Iterable[str]) -> None:
    """Raise now if the sheet cannot be read, and warn of a newer copy in a format that is not read."""
    _read_sheets(folder, state, ids)
    path = folder / SHEET
    for other in map(path.with_suffix, _UNREAD_SUFFIXES):
        if other.exists() and path.exists() and other.stat().st_mtime > path.stat().st_mtime:
            log.warning("%s is newer than the sheet, and is not read; save it as %s", other, SHEET)


def update_sheet(folder: Path, state: CalibrationState, rows: Sequence[SheetRow]) -> list[SheetRow]:
    """Take in the sheet and write it anew. Return the rows with the reviewer's entries, in the sheet's order."""
    sheets = _read_sheets(folder, state, (row.id for row in rows))
    state.record(row for sheet in sheets.values() for row in sheet.rows)
    for row in rows:
        state.reviews.setdefault(row.id, TaskReview()).digest = row.digest
    present = {row.id for row in rows}
    gone = [
        SheetRow(id=task, digest=review.digest, rule="gone", why="no longer among the tasks")
        for task, review in state.reviews.items()
        if task not in present and (review.decisions or review.notes or review.columns)
    ]
    reviewed = [_with_review(row, state.reviews[row.id]) for row in [*rows, *gone]]
    reviewed.sort(key=lambda row: _ORDER.index(row.rule))
    table = build_table(reviewed, [name for sheet in sheets.values() for name in sheet.added_columns])

    write_state(folder, state)
    workbook = sheets.get(SHEET)
    if workbook is None or not workbook.holds(table):
        if workbook:
            _keep_copy(workbook)
        write_shared(folder / SHEET, render_workbook(table))
    if CSV_SHEET in sheets:
        copy = _keep_copy(sheets[CSV_SHEET])
        sheets[CSV_SHEET].path.unlink()
        log.info("The review is now in %s, and %s is kept as %s", folder / SHEET, CSV_SHEET, copy)
    return reviewed


def _read_sheets(folder: Path, state: CalibrationState, ids: Iterable[str]) -> dict[str, Sheet]:
    """Return the sheets that the folder has, by their files' names."""
    known = {*state.reviews, *ids}
    sheets = {name: read_sheet(folder / name, known) for name in (CSV_SHEET, SHEET) if (folder / name).exists()}
    _require_agreement(row for sheet in sheets.values() for row in sheet.rows)
    return sheets


def _require_agreement(rows: Iterable[ReviewedRow]) -> None:
    first_decided: dict[tuple[str, str], ReviewedRow] = {}
    for row in rows:
        if row.decision:
            first = first_decided.setdefault((row.task, row.digest), row)
            require(
                first.decision == row.decision, f"{row.where}: {first.where} decides {row.task} the other way; keep one"
            )


def _with_review(row: SheetRow, review: TaskReview) -> SheetRow:
    decision = review.decisions.get(row.digest)
    earlier = None if decision else next(reversed(review.decisions.values()), None)
    return replace(row, decision=decision, earlier=earlier, notes=review.notes, columns=review.columns)


def _keep_copy(sheet: Sheet) -> Path:
    """Store a sheet's bytes under the next number in `earlier/`, and return the copy's path."""
    folder = sheet.path.with_name("earlier")
    folder.mkdir(exist_ok=True)
    number = max(next_number(folder, ".csv"), next_number(folder, ".xlsx"))
    path = folder / f"{number:03}{sheet.path.suffix}"
    path.write_bytes(sheet.data)
    sync(path)
    return path
