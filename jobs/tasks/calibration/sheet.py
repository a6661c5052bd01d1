"""The review sheet's format, and writing it as an .xlsx workbook.

All cells but the two mean scores are typed as text, so no spreadsheet takes one for a formula, a number or a date.
"""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from openpyxl import Workbook
from openpyxl.styles import Font
from openpyxl.styles.numbers import FORMAT_TEXT
from openpyxl.utils import get_column_letter

from clawtree.bench.metrics import Scores
from clawtree.jobs.plan.digests import digest
from clawtree.jobs.tasks.calibration.rule import Verdict

SHEET_VERSION = 2
"""Version 1 is a CSV file, which `csv_sheet.py` reads."""
COLUMNS = (
    "id",
    "decision",
    "notes",
    "rule",
    "why",
    "earlier",
    "strong",
    "small",
    "prompt",
    "strong_scores",
    "small_scores",
    "never_passed",
    "category",
    "path",
    "key",
)
KEY = re.compile(r"v(\d{1,4})-([0-9a-f]{12})-([0-9a-f]{12})")
"""A row's key: the format version, a digest of the task's id, and a digest of its content."""
MAX_CELL_CHARS = 16_000
"""Excel's cells hold 32,767 UTF-16 units, and a character takes at most two."""
_COLUMN_WIDTHS = {"id": 24, "notes": 40, "why": 48, "prompt": 60}
_DEFAULT_WIDTH = 14
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

Decision = Literal["accept", "reject"]
Table = list[list[str | float]]
"""A sheet's cells, row by row, with the header first."""


@dataclass(kw_only=True)
class SheetRow:
    """One task in the sheet: its scores, the rule's verdict, and the reviewer's decision."""

    id: str
    digest: str
    rule: Verdict | Literal["gone"]
    why: str
    decision: Decision | None = None
    earlier: Decision | None = None
    """A decision that was made before the task changed. It is shown only while there is no `decision`."""
    notes: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """The cells of the columns that the reviewer added."""
    strong: float | None = None
    small: float | None = None
    scores: Scores = field(default_factory=dict)
    """Each attempt's score, by model and harness."""
    never_passed: list[str] = field(default_factory=list)
    category: str = ""
    path: str = ""
    prompt: str = ""


def short_digest(value: object) -> str:
    """Return one part of a key."""
    return digest(value)[:12]


def cell_text(text: str) -> str:
    """Return text as a cell can hold it: without control characters, and cut to `MAX_CELL_CHARS`."""
    text = _NOT_IN_XML.sub(" ", "\n".join(text.splitlines()))
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]} [cut short]"
    return text.strip()


def build_table(rows: Sequence[SheetRow], added_columns: Iterable[str] = ()) -> Table:
    """Lay the rows out as cells. The reviewer's own columns come last."""
    added = list(dict.fromkeys([*added_columns, *(name for row in rows for name in row.columns)]))
    names = [*COLUMNS, *added]
    table: Table = [list(map(cell_text, names))]
    for row in rows:
        cells = _cells(row)
        table.append([cells.get(name, "") for name in names])
    return table


def render_workbook(table: Table) -> bytes:
    """Return the .xlsx file of a table."""
    workbook = Workbook()
    worksheet = workbook.worksheets[0]
    worksheet.title = "review"
    worksheet.freeze_panes = "B2"
    for row_number, values in enumerate(table, 1):
        for column_number, value in enumerate(values, 1):
            cell = worksheet.cell(row_number, column_number, None if value == "" else value)
            if isinstance(value, str):
                cell.number_format = FORMAT_TEXT  # What the reviewer types here stays text too.
                cell.data_type = "s" if value else "n"  # openpyxl takes text that begins with `=` for a formula.
    for column_number, name in enumerate(table[0], 1):
        worksheet.cell(1, column_number).font = Font(bold=True)
        width = _COLUMN_WIDTHS.get(str(name), _DEFAULT_WIDTH)
        worksheet.column_dimensions[get_column_letter(column_number)].width = width
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def _cells(row: SheetRow) -> dict[str, str | float]:
    texts = row.columns | {
        "id": row.id,
        "decision": row.decision or "",
        "notes": row.notes,
        "rule": row.rule,
        "why": row.why,
        "earlier": f"{row.earlier}ed before the task changed" if row.earlier else "",
        "prompt": row.prompt,
        "strong_scores": _attempts(row.scores.get("strong", {})),
        "small_scores": _attempts(row.scores.get("small", {})),
        "never_passed": ", ".join(row.never_passed),
        "category": row.category,
        "path": row.path,
        "key": f"v{SHEET_VERSION}-{short_digest(row.id)}-{row.digest}",
    }
    cells: dict[str, str | float] = {name: cell_text(text) for name, text in texts.items()}
    for name, mean in (("strong", row.strong), ("small", row.small)):
        if mean is not None:
            cells[name] = round(mean, 6)
    return cells


def _attempts(scores: Mapping[str, list[float]]) -> str:
    return " | ".join(f"{harness}: {' '.join(f'{score:.3g}' for score in own)}" for harness, own in scores.items())
