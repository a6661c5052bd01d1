"""OfficeQA: a table of questions about documents, scored on the agent's final message.

`officeqa_grader.py` takes the last `<FINAL_ANSWER>`, or else the whole message, which must be one line of at most 250
characters. Text must be equal apart from case and brackets. Numbers must be equal and as many, and in order for a
`[list]`. Currency signs, separators and a stray year do not matter. A word such as "million" may be left out, but not
changed. Words beside a number must be the answer's own, apart from fillers and shortened months. That last rule is
stricter than OfficeQA's own grader, which pays for naming all twelve months.
"""

import csv
import io
import re
import shutil
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from clawtree.bench.formats.benchmarks.graders import GRADER_FOLDER, grader
from clawtree.bench.formats.files import TaskFiles, workspace_path
from clawtree.bench.formats.format import FileFormat
from clawtree.bench.formats.task_ref import TaskRef
from clawtree.bench.formats.unread import as_metadata, refuse_requests
from clawtree.bench.tasks.task import Checker, Solution, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import text
from clawtree.core.sandboxing import File
from clawtree.core.storage.disk import read_text

NAME = "officeqa"
WORKDIR = "/workspace"
CORPUS_FOLDERS = ("treasury_bulletins_parsed/transformed", "corpus", ".")
_COLUMNS = {"uid", "question", "answer"}
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 20
_READ = ("question", "answer", "source_files")
_LABELS = ("uid", "difficulty", "source_docs", "")
_PLAIN_NUMBERS = re.compile(
    r"\[[^\]]*\]|(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?!,?\d)|[a-z]\.? \d{1,2},\d{4}\b", re.IGNORECASE
)
"""The commas that the grader understands: those in a [list], between thousands, and before a date's year."""
_OTHER_NUMBER = re.compile(r"\d,\d|\d\.\d{3}\.\d{3}|\d[ '\u2019]\d{3}(?!\d)|\dE[+-]?\d", re.IGNORECASE)
"""A decimal comma, dots, spaces or apostrophes between thousands, or an exponent."""
_ANSWER_FORM = "End your reply with the answer alone, on one line, as <FINAL_ANSWER>answer</FINAL_ANSWER>."


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    columns: list[str]


@dataclass(frozen=True)
class _Row:
    """One question's row of the table, with the line on which it starts."""

    path: Path
    line: int
    header: list[str]
    cells: list[str]
    complete: bool
    """Whether the file went on after it, or ended outside of quotes."""

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def fields(self) -> dict[str, str]:
        return {name: cell.strip() for name, cell in zip(self.header, self.cells, strict=False)}


def holds_tasks(path: Path, head: str) -> bool:
    return _find_header(head) is not None


def find_tasks(path: Path) -> Iterator[TaskRef]:
    for number, row in enumerate(_rows(path)):
        name = row.fields.get("uid") or f"line-{row.line}"
        yield TaskRef(path, NAME, name, partial(_read, row), line=row.line, number=number)


def copy(path: Path, numbers: Collection[int], target: Path) -> None:
    """Write these rows as a new table, with their documents in `corpus/` beside it."""
    rows = [row for number, row in enumerate(_rows(path)) if number in numbers]
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if target.suffix.lower() == ".tsv" else ",")
        writer.writerows([rows[0].header, *(row.cells for row in rows)])
    documents = {name: source for row in rows for name, source in _documents(row).items()}
    for name, source in documents.items():
        (target.parent / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target.parent / "corpus" / name)


def _find_header(table: str) -> _Header | None:
    """Find the line that names the columns, in any letter case. A title may stand above it."""
    lines = table.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            columns = [re.sub(r"[ -]", "_", name.strip('" \t').lower()) for name in line.split(delimiter)]
            if _COLUMNS.issubset(columns):
                return _Header(number, delimiter, columns)
    return None


def _rows(path: Path) -> Iterator[_Row]:
    """Yield the rows that are not blank. `csv.DictReader` would hide a repeated column, and each row's first line."""
    table = read_text(path)
    header = _find_header(table)
    if header is None:
        raise InputError(f"{path} is no OfficeQA table; give it the columns uid, question, answer and source_files")
    for name in filter(None, header.columns):
        require(header.columns.count(name) == 1, f"{path} has two columns called {name}; keep one")
    # A blank last line is added. Only a quote that is never closed swallows it.
    body = "".join(table.split("\n", header.line)[header.line :]) + "\n\n"
    last_line = body.count("\n")
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                is_unclosed = "\n" in cells[-1] and reader.line_num >= last_line
                yield _Row(path, line, header.columns, cells, complete=not is_unclosed)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: this is not CSV ({error}); correct its quotes") from None


def _read(row: _Row, contents: bool) -> Task:
    where = row.where
    fields = row.fields
    require(row.complete, f"{where}: a quote is never closed; close it")
    require(
        not any(cell.strip() for cell in row.cells[len(row.header) :]),
        f"{where} has more cells than the header; put quotes around a cell with a delimiter in it",
    )
    task_id = text(where, fields, "uid", "the question's id")
    question = text(where, fields, "question", "the question")
    answer = text(where, fields, "answer", "the answer")
    require(
        not _OTHER_NUMBER.search(_PLAIN_NUMBERS.sub("#", unicodedata.normalize("NFKC", answer))),
        f"{where}: the answer {answer} would be read as several numbers; write one as 2602.5, and a list as [2602, 5]",
    )
    refuse_requests(where, fields, _READ, free=_LABELS)
    filled = {name: cell for name, cell in fields.items() if cell}
    labels = {"category": filled.get("category") or filled.get("difficulty", "").lower()}
    disk = TaskFiles(row.path.parent, contents)
    files = {name: disk.file(path) for name, path in _documents(row).items()}
    sources = f"\n\nThe documents to use are in {WORKDIR}: {', '.join(files)}." if files else ""
    checker_files = {"main.py": grader("officeqa_grader.py"), "answer.txt": File(answer.encode())}
    return Task(
        id=task_id,
        prompt=f"{question}{sources}\n\n{_ANSWER_FORM}",
        workdir=WORKDIR,
        files=files,
        checker=Checker(["python3", f"{GRADER_FOLDER}/main.py"], GRADER_FOLDER, checker_files),
        metadata=as_metadata(where, filled, (*_READ, *_LABELS), labels),
        solution=Solution(["printf", "<FINAL_ANSWER>%s</FINAL_ANSWER>\n", " ".join(answer.split())]),
    )


def _documents(row: _Row) -> dict[str, Path]:
    """Return the row's source files on disk, by their names in the workspace."""
    documents = {}
    cells = re.split(r"[\n,;]", row.fields.get("source_files", "").strip("[]"))
    for written in filter(None, (cell.strip(" \t'\"") for cell in cells)):
        name = workspace_path(f"{row.where}: the source file", written, WORKDIR)
        paths = (row.path.parent / folder / name for folder in CORPUS_FOLDERS)
        found = next((path for path in paths if path.is_file() and path != row.path), None)
        if found is None:
            raise InputError(f"{row.where} needs {name}; put it in {CORPUS_FOLDERS[0]}/ or corpus/, beside the table")
        documents[name] = found
    return documents


OFFICEQA = FileFormat(name=NAME, suffixes={".csv", ".tsv"}, holds_tasks=holds_tasks, find=find_tasks, copy=copy)
