"""The review sheet's format, and writing it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from clawtree.bench.metrics import Scores
from clawtree.jobs.plan.digests import digest
from clawtree.jobs.tasks.calibration.cells import guard
from clawtree.jobs.tasks.calibration.rule import Verdict

VERSION = 1
"""Of the sheet and of `calibration.json`."""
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
"""The format version, the task's id and its content, in a form that no spreadsheet changes."""
MAX_SHOWN_CHARS = 30_000
"""Excel spills what is past 32,767 into other cells."""

Decision = Literal["accept", "reject"]


@dataclass(kw_only=True)
class Row:
    id: str
    digest: str
    rule: Verdict | Literal["gone"]
    why: str
    decision: Decision | None = None
    earlier: Decision | None = None
    """Made on other content, and given only while there is no `decision`."""
    notes: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """The person's own."""
    strong: float | None = None
    small: float | None = None
    scores: Scores = field(default_factory=dict)
    """By model and harness."""
    never_passed: list[str] = field(default_factory=list)
    category: str = ""
    path: str = ""
    prompt: str = ""


def short(value: object) -> str:
    """One part of a key."""
    return digest(value)[:12]


def render_sheet(rows: Sequence[Row], delimiter: str = ",", own_columns: Iterable[str] = ()) -> str:
    """The byte-order mark tells Excel that it is UTF-8."""
    own = list(dict.fromkeys([*own_columns, *(name for row in rows for name in row.columns)]))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow([*COLUMNS, *map(guard, own)])
    for row in rows:
        cells = _cells(row)
        writer.writerow([*(cells[name] for name in COLUMNS), *(guard(row.columns.get(name, "")) for name in own)])
    return "\ufeff" + text.getvalue().encode(errors="replace").decode()


def _cells(row: Row) -> dict[str, str]:
    shown = {
        "id": row.id,
        "why": row.why,
        "earlier": f"{row.earlier}ed before the task changed" if row.earlier else "",
        "prompt": row.prompt.strip(),
        "strong_scores": _attempts(row.scores.get("strong", {})),
        "small_scores": _attempts(row.scores.get("small", {})),
        "never_passed": ", ".join(row.never_passed),
        "category": row.category,
        "path": row.path,
    }
    return {name: _shown(text) for name, text in shown.items()} | {
        "decision": row.decision or "",
        "notes": guard(row.notes),
        "rule": row.rule,
        "strong": "" if row.strong is None else f"{row.strong:g}",
        "small": "" if row.small is None else f"{row.small:g}",
        "key": f"v{VERSION}-{short(row.id)}-{row.digest}",
    }


def _attempts(scores: Mapping[str, list[float]]) -> str:
    return " | ".join(f"{harness}: {' '.join(f'{score:.3g}' for score in own)}" for harness, own in scores.items())


def _shown(text: str) -> str:
    cell = guard(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", "\n".join(text.splitlines())))
    units = cell.encode("utf-16-le", "replace")  # Excel counts these.
    if len(units) <= 2 * MAX_SHOWN_CHARS:
        return cell
    return units[: 2 * MAX_SHOWN_CHARS].decode("utf-16-le", "ignore") + " [cut short]"
