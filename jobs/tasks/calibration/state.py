"""`calibration.json`: what a calibration was made from, and all that the reviewer has entered in its sheets."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import write_atomically
from clawtree.jobs.tasks.calibration.rule import Rule
from clawtree.jobs.tasks.calibration.sheet import Decision, cell_text
from clawtree.jobs.tasks.calibration.sheet_reader import ReviewedRow

VERSION = 1
"""The version of `calibration.json`, and of the command's JSON output."""
_FILE = "calibration.json"


@dataclass
class TaskReview:
    """The reviewer's entries for one task."""

    digest: str = ""
    """The digest of the task as it was last seen."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    """The decisions, oldest first, by the digest of the content that each was made on."""
    notes: str = ""
    columns: dict[str, str] = field(default_factory=dict)


@dataclass
class CalibrationState:
    """What a calibration keeps between runs, so that a removed row or sheet loses nothing."""

    runs: dict[str, str] = field(default_factory=dict)
    """The folder of each model's evaluation. One inside the folder has a relative path, so that the folder can move."""
    rule: Rule = field(default_factory=Rule)
    seed: int = 0
    limit: int | None = None
    reviews: dict[str, TaskReview] = field(default_factory=dict)
    """The review of every task that a sheet has ever shown, by id."""

    def record(self, rows: Iterable[ReviewedRow]) -> None:
        """Take in a sheet's rows. An empty cell takes back what it held, a missing row does not, and repeats add up."""
        by_task = defaultdict(list)
        for row in rows:
            by_task[row.task].append(row)
        for task, task_rows in by_task.items():
            review = self.reviews.setdefault(task, TaskReview(task_rows[0].digest))
            for row in task_rows:
                review.decisions.pop(row.digest, None)
            review.decisions |= {row.digest: row.decision for row in task_rows if row.decision}
            notes = [row.notes for row in task_rows if row.notes is not None]
            if notes:
                review.notes = _edited(review.notes, notes)
            names = dict.fromkeys(name for row in task_rows for name in row.columns)
            review.columns = {
                name: _edited(review.columns.get(name, ""), [row.columns.get(name, "") for row in task_rows])
                for name in names
            }


def read_state(folder: Path) -> CalibrationState:
    """Return a folder's state, which is empty for a new calibration."""
    path = folder / _FILE
    if not path.is_file():
        return CalibrationState()
    try:
        stored = json.loads(path.read_bytes())
        version = stored.pop("version")
        require(version <= VERSION, f"{path} has format version {version}; upgrade Clawtree")
        reviews = {task: TaskReview(**review) for task, review in stored["reviews"].items()}
        return CalibrationState(**stored | {"rule": Rule(**stored["rule"]), "reviews": reviews})
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; restore it, or remove it to go on from the sheet alone") from None


def write_state(folder: Path, state: CalibrationState) -> None:
    write_atomically(folder / _FILE, json.dumps({"version": VERSION, **asdict(state)}, indent=1) + "\n")


def _edited(before: str, cells: Iterable[str]) -> str:
    """Join the distinct cells. A cell that shows as much of `before` as a cell can hold is no edit."""
    shown = cell_text(before)
    texts = [before if cell == shown else cell for cell in cells]
    return "\n".join(dict.fromkeys(filter(None, texts)))
