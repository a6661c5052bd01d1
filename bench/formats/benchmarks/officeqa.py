"""OfficeQA: a table of questions about documents, scored on the agent's final message."""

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
from clawtree.bench.formats.task_ref import TaskRef
from clawtree.bench.formats.unread import as_metadata, refuse_requests
from clawtree.bench.tasks.task import Checker, Solution, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import text
from clawtree.core.sandboxing import File
from clawtree.core.storage.disk import read_text

NAME = "officeqa"
SUFFIXES = {".csv", ".tsv"}
WORKDIR = "/workspace"
CORPUS_FOLDERS = ("treasury_bulletins_parsed/transformed", "corpus", ".")
_COLUMNS = {"uid", "question", "answer"}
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
class _Row:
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


def places(path: Path) -> Iterator[TaskRef]:
    for number, row in enumerate(_rows(path)):
        yield TaskRef(path, NAME, row.fields.get("uid") or f"line-{row.line}", partial(_read, row), row.line, number)


def copy(path: Path, numbers: Collection[int], target: Path) -> None:
    rows = [row for number, row in enumerate(_rows(path)) if number in numbers]
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if target.suffix.lower() == ".tsv" else ",")
        writer.writerows([rows[0].header, *(row.cells for row in rows)])
    for name, source in {name: source for row in rows for name, source in _documents(row).items()}.items():
        (target.parent / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target.parent / "corpus" / name)


def _find_header(whole: str) -> tuple[int, str, list[str]] | None:
    """The number of lines down to it, the delimiter and the columns. A title may stand above it."""
    for number, line in enumerate(whole.split("\n", 20)[:20], 1):
        for delimiter in ",;\t|":
            names = [re.sub(r"[ -]", "_", name.strip('" \t\r').lower()) for name in line.split(delimiter)]
            if _COLUMNS.issubset(names):
                return number, delimiter, names
    return None


def _rows(path: Path) -> Iterator[_Row]:
    whole = read_text(path)
    found = _find_header(whole)
    if found is None:
        raise InputError(f"{path} is no OfficeQA table; give it the columns uid, question, answer and source_files")
    skipped, delimiter, header = found
    for name in filter(None, header):
        require(header.count(name) == 1, f"{path} has two columns called {name}; keep one")
    # A quote that is never closed swallows the last line, which is added to show that.
    body = "".join(whole.split("\n", skipped)[skipped:]) + "\n\n"
    reader, line = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True), skipped + 1
    last = body.count("\n")
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _Row(path, line, header, cells, reader.line_num < last if "\n" in cells[-1] else True)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: this is not CSV ({error}); correct its quotes") from None


def _read(row: _Row, contents: bool) -> Task:
    where, fields = row.where, row.fields
    require(row.complete, f"{where}: a quote is never closed; close it")
    require(
        not any(cell.strip() for cell in row.cells[len(row.header) :]),
        f"{where} has more cells than the header; put quotes around a cell with a delimiter in it",
    )
    identity = text(where, fields, "uid", "the question's id")
    question, answer = (text(where, fields, key, f"the {key}") for key in ("question", "answer"))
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
    own = {"main.py": grader("officeqa_grader.py"), "answer.txt": File(answer.encode())}
    return Task(
        id=identity,
        prompt=f"{question}{sources}\n\n{_ANSWER_FORM}",
        workdir=WORKDIR,
        files=files,
        checker=Checker(["python3", f"{GRADER_FOLDER}/main.py"], GRADER_FOLDER, own),
        metadata=as_metadata(where, filled, (*_READ, *_LABELS), labels),
        solution=Solution(["printf", "<FINAL_ANSWER>%s</FINAL_ANSWER>\n", " ".join(answer.split())]),
    )


def _documents(row: _Row) -> dict[str, Path]:
    documents = {}
    for listed in re.split(r"[\n,;]", row.fields.get("source_files", "").strip("[]")):
        if listed := listed.strip(" \t'\""):
            name = workspace_path(f"{row.where}: the source file", listed, WORKDIR)
            paths = (row.path.parent / folder / name for folder in CORPUS_FOLDERS)
            found = next((path for path in paths if path.is_file() and path != row.path), None)
            if found is None:
                raise InputError(
                    f"{row.where} needs {name}; put it in {CORPUS_FOLDERS[0]}/ or corpus/, beside the table"
                )
            documents[name] = found
    return documents
