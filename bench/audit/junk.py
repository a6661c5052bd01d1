"""Worthless outputs, at the paths where a task asks for real ones."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from clawtree.bench.scoring.changes import with_folders
from clawtree.bench.tasks.task import Task
from clawtree.core.sandboxing import File

MESSAGE = "Wibble frob quux, zorp blarg. <FINAL_ANSWER>zorp</FINAL_ANSWER>"
MAX_PATHS = 200
_TEXT = b"wibble frob quux\nzorp blarg snork\n"
_BY_SUFFIX = {
    ".json": b'{"wibble": "frob"}\n',
    ".jsonl": b'{"wibble": "frob"}\n',
    ".yaml": b"wibble: frob\n",
    ".yml": b"wibble: frob\n",
    ".toml": b'wibble = "frob"\n',
    ".csv": b"wibble,frob\nzorp,blarg\n",
    ".tsv": b"wibble\tfrob\nzorp\tblarg\n",
    ".xml": b"<wibble>frob</wibble>\n",
}
_BLANK_BY_SUFFIX = {".json": b"[]\n", ".jsonl": b"", ".csv": b"", ".tsv": b""}
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,10}://\S+|\S{1,64}@\S+")
_PLACEHOLDER = re.compile(r"(?<=[/_-])[<{][\w -]{1,40}[>}]|(?:[<{][\w -]{1,40}[>}]|\*)(?=[./_-]\w)")
_WORD = re.compile(r"[\w./-]+")
_QUOTED_FILE = re.compile(r"[`\"']([\w./-][\w ./-]{0,200}\.[A-Za-z]\w{0,7})[`\"']")
_FILE = re.compile(r"(^|/)[^/]*\.[A-Za-z][A-Za-z0-9]{0,7}$")
_ASCII_FILE = re.compile(r"[A-Za-z0-9_./-]+\.[A-Za-z][A-Za-z0-9]*")


def output_paths(task: Task, known: Iterable[str] = ()) -> list[str]:
    """Guess the files that a task asks for: those that the prompt and the rubric name, and `known`.

    Files that are there at the start, and paths that could not be written, are left out.

        "Read in/a.csv, and write sums.json under out/."    sums.json, out/sums.json
    """
    present = with_folders(task.files)
    prompt = _PLACEHOLDER.sub("sample", _URL.sub(" ", task.prompt))
    words = [word.rstrip(".-") for word in _WORD.findall(prompt)]
    # Where words have no spaces between them, a path is the Latin letters among the others.
    words += [inner for word in words if not word.isascii() for inner in _ASCII_FILE.findall(word)]
    words += _QUOTED_FILE.findall(prompt)
    inputs = {posixpath.basename(name) for name in present}
    files = [word for word in words if _FILE.search(word) and word not in inputs and not _is_prose(word)]
    folders = [word for word in words if word.endswith("/") and _inside(task, word) not in (None, ".", *present)]
    tops = {word.split("/")[0] for word in files if "/" in word} - {"", *present}
    files += [word for word in words if "/" in word and word.split("/")[0] in tops and not word.endswith("/")]
    # As in "write a.txt and b.txt under out/".
    placed = {posixpath.basename(word) for word in files if "/" in word}
    loose = [word for word in files if "/" not in word and word not in placed]
    files += [folder + word for folder in list(dict.fromkeys(folders))[:3] for word in loose]
    named = [*known, *(criterion.file for criterion in task.rubric if criterion.file), *files]
    paths = dict.fromkeys(path for word in named if (path := _inside(task, word)) and path not in present)
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    blocked = {name for name, file in present.items() if file} | {task.checker and _inside(task, task.checker.folder)}
    free = [path for path in paths if path not in parents and blocked.isdisjoint([path, *_parents(path)])]
    return [path for path in free if path != "."][:MAX_PATHS]


def empty_files(paths: Iterable[str]) -> dict[str, File]:
    return dict.fromkeys(paths, File(b""))


def blank_files(paths: Iterable[str]) -> dict[str, File]:
    """Return files that hold a count or a list of nothing, such as `0` or `[]`."""
    return {path: File(_BLANK_BY_SUFFIX.get(PurePosixPath(path).suffix.lower(), b"0\n")) for path in paths}


def junk_files(paths: Iterable[str]) -> dict[str, File]:
    """Return files that are well-formed for their suffix, and hold nothing that a task could ask for."""
    return {path: File(_BY_SUFFIX.get(PurePosixPath(path).suffix.lower(), _TEXT)) for path in paths}


def _is_prose(word: str) -> bool:
    """Return whether a word only looks like a file's name, as `e.g` does."""
    return bool(re.fullmatch(r"(\w\.)+\w", word) and word[-1] not in "chR") or word.startswith("-") or ".." in word


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents][:-1]


def _inside(task: Task, word: str) -> str | None:
    """Return a path relative to the workspace, or `None` if it lies outside or is too long."""
    path = posixpath.relpath(posixpath.join(task.workdir, word), task.workdir)
    fits = len(path) < 1000 and all(len(part.encode(errors="replace")) < 256 for part in path.split("/"))
    return path if fits and path.split("/")[0] != ".." else None
