"""Hiding solvers, solutions, run folders and secrets that lie within the host folders that a sandbox mounts.

An empty folder or file is mounted over each. Three kinds of path are hidden:

- those that the run names, such as its tasks and its own folder;
- Clawtree's benchmark code, wherever it is installed, since the generators hold the solvers;
- in a harness's own folder, all that looks like tasks, a run, a repository's history or a `.env` file
  (`.env`, `.env.*`, `.envrc` and `*.env`), and any subfolder that holds mostly tasks or runs. That folder is
  searched again every minute.
"""

import functools
import glob
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from clawtree.actors.sandbox.bubblewrap.layout import is_visible
from clawtree.core.storage.disk import cache_folder

SEARCH_EVERY_S = 60
_INSTALLS = [
    "/usr/lib*/python3*/*-packages/clawtree",
    "/usr/local/lib*/python3*/*-packages/clawtree",
    "/usr/local/*/lib/python3*/site-packages/clawtree",
]
_SOLVERS = "bench/suite/tasks.py"
_PRIVATE_FOLDERS = [
    {"data_entry.json"},
    {"task.toml", "instruction.md"},
    {"rubrics.json"},
    {"run.json", ".lock"},
    {"run.json", "config.yaml"},
]
"""The names by which a task's or a run's folder is known."""
_TASK_PARTS = {"data_entry.json", "rubrics.json", "reward", "solution", "tests", "events"}
_TASK_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".md")
_TASK_FIELDS = re.compile(rb'"(hook_code|reward_files|user_query)"\s*:|^grading_type:|^uid,.*\banswer\b', re.MULTILINE)
_ENV_FILE = re.compile(r"\.env(rc|\..*)?|.*\.env")
_SNIFFED_BYTES = 64 << 10


class HiddenPaths:
    """The node's paths that no sandbox of one actor may see. The methods block."""

    def __init__(self, named: Iterable[Path]) -> None:
        """`named` are the paths that the run itself names."""
        self._named = {path.resolve() for path in named} | _installed_solvers()
        self._found: dict[Path, tuple[float, list[Path]]] = {}
        """The time of the next search and the private paths found, for each harness folder."""

    def within(self, folder: Path) -> list[Path]:
        """Return the relative paths to leave out of one of a command's `mounts`, for a sandbox that uploads it."""
        real = folder.resolve()
        hidden = self._named.union(self._search(real))
        return [path.relative_to(real) for path in hidden if real in path.parents]

    def covers(
        self, mounts: Mapping[str, Path], searched: Iterable[str], blanks: Path, system: bool
    ) -> dict[str, Path]:
        """Return the empty files and folders to mount over the hidden parts of `mounts`, by path in the sandbox.

        `searched` are the node's folders that a harness mounts. `blanks` is a folder that holds an empty `file` and
        an empty `folder`. With `system`, the sandbox has the node's /usr too.
        """
        hidden = set(self._named)
        for folder in searched:
            hidden.update(self._search(Path(folder).resolve()))
        inside = {path: path for path in hidden if system and is_visible(path)}
        for target, source in mounts.items():
            real = source.resolve()
            for path in hidden:
                if real in path.parents:
                    inside[Path(target, path.relative_to(real))] = path
        return {
            str(target): blanks / ("folder" if path.is_dir() else "file")
            for target, path in inside.items()
            if path.exists() and inside.keys().isdisjoint(target.parents)
        }

    def _search(self, folder: Path) -> list[Path]:
        if folder.is_relative_to(cache_folder().resolve() / "harnesses"):
            return []
        expiry, found = self._found.get(folder, (0.0, []))
        if time.monotonic() > expiry:
            found = [path.resolve() for path in _private_paths(folder, holds_tasks=folder in self._named)]
            self._found[folder] = (time.monotonic() + SEARCH_EVERY_S, found)
        return found


@functools.cache
def _installed_solvers() -> set[Path]:
    roots = {Path(__file__).parents[2], *(Path(path) for pattern in _INSTALLS for path in glob.glob(pattern))}
    return {path.resolve() for root in roots for path in _solver_folders(root)}


def _solver_folders(root: Path) -> list[Path]:
    """Return the folders of a Clawtree package or checkout that hold its solvers, or a copy of them."""
    return [root / "bench", root / "build", root / ".git"]


def _private_paths(top: Path, holds_tasks: bool) -> Iterator[Path]:
    """Yield what to hide in a harness's folder. That folder itself stays, even if it is a task or `holds_tasks`."""
    for path in _entries(top):
        is_task_part = path.name.lower() in _TASK_PARTS and _is_private(top)
        is_task_file = holds_tasks and path.suffix.lower() in _TASK_FILE_SUFFIXES
        if is_task_part or is_task_file:
            yield path
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        entries = _entries(folder)
        subfolders = [path for path in entries if path.is_dir() and not path.is_symlink()]
        private = set(filter(_is_private, subfolders))
        if folder != top and 2 * len(private) > len(entries):
            yield folder  # One mount hides a whole set of tasks, and the runs that start later.
            continue
        if (folder / _SOLVERS).exists():
            private.update(_solver_folders(folder))
        private.update(path for path in entries if path.name == ".git" or _is_private_file(path))
        yield from private
        waiting += [path for path in subfolders if path not in private and path.name != "node_modules"]


def _is_private(folder: Path) -> bool:
    with suppress(OSError):
        names = {name.lower() for name in os.listdir(folder)}
        return any(marks <= names for marks in _PRIVATE_FOLDERS)
    return False


def _is_private_file(path: Path) -> bool:
    with suppress(OSError):
        if _ENV_FILE.fullmatch(path.name) or (path.name.startswith("clawtree-") and path.suffix in (".whl", ".gz")):
            return path.is_file()
        if path.suffix.lower() in _TASK_FILE_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                return bool(_TASK_FIELDS.search(file.read(_SNIFFED_BYTES)))
    return False


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []
