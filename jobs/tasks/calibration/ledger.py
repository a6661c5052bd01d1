"""`calibration.json`: what a calibration was made from, and all that a person has said on its sheets."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import write_atomically
from clawtree.jobs.tasks.calibration.rule import Rule
from clawtree.jobs.tasks.calibration.sheet import VERSION, Decision
from clawtree.jobs.tasks.calibration.sheet_reader import Answer

_FILE = "calibration.json"
_CODE_PAGES = [f"cp{number}" for number in (*range(1250, 1259), 874, 932, 936, 949, 950)]


@dataclass
class Review:
    digest: str = ""
    """Of the task as it was last seen."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    """By the digest of the content that each was made on, oldest first."""
    notes: str = ""
    columns: dict[str, str] = field(default_factory=dict)


@dataclass
class Ledger:
    runs: dict[str, str] = field(default_factory=dict)
    """Each model's evaluation. One inside the folder has a relative path, so that the folder can move."""
    rule: Rule = field(default_factory=Rule)
    seed: int = 0
    limit: int | None = None
    reviews: dict[str, Review] = field(default_factory=dict)
    """Of every task that a sheet has ever shown, by id."""

    def take(self, answers: Iterable[Answer]) -> None:
        """An empty cell takes back what it held. A missing row takes back nothing, and repeated rows add up."""
        by_task = defaultdict(list)
        for answer in answers:
            by_task[answer.task].append(answer)
        for task, own in by_task.items():
            review = self.reviews.setdefault(task, Review(own[0].digest))
            for answer in own:
                review.decisions.pop(answer.digest, None)
            review.decisions |= {answer.digest: answer.decision for answer in own if answer.decision}
            if own[0].notes is not None:
                review.notes = _text(review.notes, (answer.notes for answer in own))
            review.columns = {
                name: _text(review.columns.get(name, ""), (answer.columns.get(name) for answer in own))
                for name in dict.fromkeys(name for answer in own for name in answer.columns)
            }


def read_ledger(folder: Path) -> Ledger:
    path = folder / _FILE
    if not path.is_file():
        return Ledger()
    try:
        stored = json.loads(path.read_bytes())
        version = stored.pop("version")
        require(version <= VERSION, f"{path} has format version {version}; upgrade Clawtree")
        reviews = {task: Review(**review) for task, review in stored["reviews"].items()}
        return Ledger(**stored | {"rule": Rule(**stored["rule"]), "reviews": reviews})
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; restore it, or remove it to go on from the sheet alone") from None


def write_ledger(folder: Path, ledger: Ledger) -> None:
    write_atomically(folder / _FILE, json.dumps({"version": VERSION, **asdict(ledger)}, indent=1) + "\n")


def _text(before: str, cells: Iterable[str | None]) -> str:
    """Saving in a code page garbles the text, or makes `?` of the characters that it lacks. That is no edit."""
    text = "\n".join(dict.fromkeys(filter(None, cells)))
    resaved = (before.encode(page, "replace").decode("cp1252", "replace") for page in _CODE_PAGES)
    return before if text == before or text in resaved else text
