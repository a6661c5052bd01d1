"""The sheet in a calibration's folder: reading it, joining it with the rule's rows, and replacing it."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import next_number, sync, write_atomically
from clawtree.jobs.tasks.calibration.ledger import Ledger, Review, write_ledger
from clawtree.jobs.tasks.calibration.sheet import Row, render_sheet
from clawtree.jobs.tasks.calibration.sheet_reader import Sheet, read_sheet

SHEET = "review.csv"
_ORDER = ("keep", "undecided", "drop", "gone")

log = logging.getLogger(__name__)


def check_sheet(folder: Path, ledger: Ledger, ids: Iterable[str]) -> None:
    _read(folder, ledger, ids)
    path = folder / SHEET
    for other in map(path.with_suffix, (".xlsx", ".xls", ".ods", ".numbers", ".tsv", ".txt")):
        if other.exists() and path.exists() and other.stat().st_mtime > path.stat().st_mtime:
            log.warning("%s is newer than the sheet, and is not read; save it as %s", other, SHEET)


def update_sheet(folder: Path, ledger: Ledger, rows: Sequence[Row]) -> list[Row]:
    """Return the rows with what the person has said, in the sheet's order."""
    data, sheet = _read(folder, ledger, (row.id for row in rows))
    ledger.take(sheet.answers)
    present = {row.id: row for row in rows}
    for row in rows:
        ledger.reviews.setdefault(row.id, Review()).digest = row.digest
    gone = [
        Row(id=task, digest=review.digest, rule="gone", why="no longer among the tasks")
        for task, review in ledger.reviews.items()
        if task not in present and (review.decisions or review.notes or review.columns)
    ]
    reviewed = [_with_review(row, ledger.reviews[row.id]) for row in [*rows, *gone]]
    reviewed.sort(key=lambda row: _ORDER.index(row.rule))
    text = render_sheet(reviewed, sheet.delimiter, sheet.own_columns)
    write_ledger(folder, ledger)
    if data != text.encode():
        if data:
            _keep_copy(folder / "earlier", data)
        write_atomically(folder / SHEET, text)
    return reviewed


def _read(folder: Path, ledger: Ledger, ids: Iterable[str]) -> tuple[bytes, Sheet]:
    path = folder / SHEET
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return b"", Sheet()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    return data, read_sheet(path, data, {*ledger.reviews, *ids})


def _with_review(row: Row, review: Review) -> Row:
    decision = review.decisions.get(row.digest)
    earlier = None if decision else next(reversed(review.decisions.values()), None)
    return replace(row, decision=decision, earlier=earlier, notes=review.notes, columns=review.columns)


def _keep_copy(folder: Path, data: bytes) -> None:
    folder.mkdir(exist_ok=True)
    path = folder / f"{next_number(folder, '.csv'):03}.csv"
    path.write_bytes(data)
    sync(path)
