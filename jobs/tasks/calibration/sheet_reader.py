"""Reading a review sheet back, as a spreadsheet or an editor saved it."""

import codecs
import csv
import io
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.jobs.tasks.calibration.cells import at_risk, unguard
from clawtree.jobs.tasks.calibration.sheet import COLUMNS, KEY, VERSION, Decision, short

_DECISIONS: dict[str, Decision] = {
    **dict.fromkeys(("accept", "accepted", "yes", "y", "true", "1", "keep"), "accept"),
    **dict.fromkeys(("reject", "rejected", "no", "n", "false", "0", "drop"), "reject"),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """What a person left in one row."""

    task: str
    digest: str
    """Of the task as the row shows it."""
    decision: Decision | None
    notes: str | None
    """`None` if the column was removed."""
    columns: dict[str, str]


@dataclass(frozen=True)
class Sheet:
    answers: list[Answer] = field(default_factory=list)
    delimiter: str = ","
    own_columns: list[str] = field(default_factory=list)


def read_sheet(path: Path, data: bytes, ids: Iterable[str]) -> Sheet:
    """`data` is the content of `path`, and `ids` are all the tasks that it may name."""
    text = _decode(path, data)
    delimiter, header, records = _find_table(path, text)
    width = max([len(header), *(len(cells) for _, cells in records)])
    names = _column_names(path, header + [""] * (width - len(header)))
    tasks, answers = {short(task): task for task in ids}, []
    decided: dict[tuple[str, str], tuple[Decision, int]] = {}
    for number, cells in records:
        where, row = f"{path}, row {number}", dict(zip(names, cells + [""] * (width - len(cells)), strict=True))
        if not (answer := _answer(where, row, tasks)):
            continue
        if answer.decision:
            decision, first = decided.setdefault((answer.task, answer.digest), (answer.decision, number))
            require(decision == answer.decision, f"{where}: row {first} decides {answer.task} the other way; keep one")
        answers.append(answer)
    return Sheet(answers, delimiter, [name for name, cell in zip(names, header, strict=False) if cell and _own(name)])


def _decode(path: Path, data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode().lstrip("\ufeff")
    except UnicodeDecodeError:
        log.warning("%s is not UTF-8, and is read as Windows-1252; if notes look wrong, save it as CSV UTF-8", path)
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")  # Excel's plain "CSV".


def _find_table(path: Path, text: str) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The delimiter is the one under which some row is the header. Above it are titles, or tasks sorted there."""
    for delimiter in ",;\t|":
        records, above = _records(path, text, delimiter), []
        header: list[str] = []
        with suppress(InputError):
            for number, cells in records:
                if _is_header(cells):
                    header = cells
                    break
                if any(KEY.fullmatch(cell.lower()) for cell in cells):
                    above.append((number, cells))
        if header:
            return delimiter, header, above + [(number, cells) for number, cells in records if not _is_header(cells)]
    raise InputError(
        f"{path}: no row names the columns `decision` and `key`; restore them, and save it as CSV with one cell to a "
        "column, or move the file away to get a new one with the decisions read so far"
    )


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Numbered as a spreadsheet's rows. Without `strict`, one open quote would swallow the rows below it."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: not CSV ({error}); correct the quotes there") from None


def _word(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold().strip(" '.\u200b\ufeff")


def _is_header(cells: list[str]) -> bool:
    return {"decision", "key"} <= {_word(cell) for cell in cells if len(cell) < 20}


def _own(name: str) -> bool:
    return name not in COLUMNS


def _column_names(path: Path, header: list[str]) -> list[str]:
    names = []
    for number, cell in enumerate(header, 1):
        word = _word(cell).replace(" ", "_").replace("-", "_")
        names.append((unguard(cell) or f"column {number}") if _own(word) else word)
    for name, count in Counter(names).items():
        require(count == 1, f"{path}: {count} columns are named `{name}`; rename all but one")
    return names


def _answer(where: str, row: Mapping[str, str], tasks: Mapping[str, str]) -> Answer | None:
    """`None` for a row that is about no task, such as a blank one or a total."""
    key, word = KEY.fullmatch(_word(row["key"])), _word(row["decision"])
    version = int(key[1]) if key else VERSION
    require(version <= VERSION, f"{where}: the sheet has format version {version}; upgrade Clawtree")
    if not key or key[2] not in tasks:
        require(
            not (word or row.get("notes")),
            f"{where}: `{row['key'][:40]}` is not the key of a task of this calibration; "
            "restore the row's `key` cell, or remove the row",
        )
        return None
    task, cell = tasks[key[2]], row.get("id", "")
    named = unguard(cell)
    intact = cell != named or not at_risk(task)  # Otherwise a spreadsheet may have made `7` of `007`.
    require(
        named == task or not intact or short(named) not in tasks,
        f"{where}: the id is {named}, but the key is that of {task}; undo any sorting of only some columns",
    )
    require(
        not word or word in _DECISIONS,
        f"{where}: `{row['decision'][:40]}` is no decision on {task}; write accept or reject, or leave the cell empty",
    )
    own = {name: unguard(text) for name, text in row.items() if text and _own(name)}
    return Answer(task, key[3], _DECISIONS.get(word), unguard(row["notes"]) if "notes" in row else None, own)
