"""Writing imported tasks into a folder. A task appears whole or not at all, and nothing that exists is replaced."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from clawtree.bench.formats.files import TaskFiles, Tree
from clawtree.bench.formats.harbor.task import HARBOR
from clawtree.bench.importers.draft import Entry
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import atomic_folder, exclusive

_FOLDER_NAME = re.compile(r"(?!__)\w[\w.+@= -]*")
"""A name that is one folder's, and that the search for tasks does not skip."""
_MAX_NAME_BYTES = 240


@dataclass(frozen=True)
class Remark:
    """A line of the report about one task."""

    task: str
    text: str


@dataclass
class Outcome:
    """What became of each of a source's tasks."""

    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    """The tasks that were there already, with the same files."""
    kept: list[str] = field(default_factory=list)
    """The tasks that were there already with other files, which stay as they are."""
    refused: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)


def write_tasks(entries: Iterable[Entry], target: Path) -> Outcome:
    """Write a folder in `target` for each entry. One that cannot be converted, or would not load, is refused."""
    outcome = Outcome()
    taken: set[str] = set()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with exclusive(target / ".import.lock", f"another import is writing to {target}; wait for it to end"):
            for entry in entries:
                try:
                    require(entry.name not in taken, "an earlier task has the same name; rename one")
                    _write_task(entry, target, outcome)
                    taken.add(entry.name)
                except InputError as error:
                    outcome.refused.append(Remark(entry.name, str(error)))
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror}; mend that, and import again") from None
    return outcome


def _write_task(entry: Entry, target: Path, outcome: Outcome) -> None:
    try:
        draft = entry.convert()
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    is_usable = _FOLDER_NAME.fullmatch(entry.name) and len(entry.name.encode()) <= _MAX_NAME_BYTES
    require(is_usable, "its name cannot be a folder's; use a short one of letters, digits, `.`, `_` and `-`")
    path = target / entry.name
    if os.path.lexists(path):
        (outcome.unchanged if _holds(path, draft.files) else outcome.kept).append(entry.name)
        return
    with atomic_folder(path, durable=False) as partial:
        _write_tree(draft.files, partial)
        _require_loadable(partial)
    outcome.written.append(entry.name)
    outcome.notes += [Remark(entry.name, note) for note in draft.notes]


def _write_tree(tree: Tree, folder: Path) -> None:
    for name, file in tree.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(file.data)
            path.chmod(0o755 if file.executable else 0o644)


def _require_loadable(folder: Path) -> None:
    try:
        HARBOR.read(folder, False)
    except InputError as error:
        raise InputError(str(error).replace(f"{folder}/", "").replace(str(folder), "it")) from None


def _holds(path: Path, tree: Tree) -> bool:
    try:
        found = TaskFiles(path, contents=True).tree(path)
    except (InputError, OSError):
        return False
    return _contents(found) == _contents(tree)


def _contents(tree: Tree) -> dict[str, bytes]:
    return {name: file.data for name, file in tree.items() if file}
