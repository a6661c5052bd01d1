"""The folders `tests/` and `solution/` of a Harbor task, as Harbor uploads and runs them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from clawtree.bench.formats.files import Folder, TaskFiles, Tree
from clawtree.bench.tasks.task import Solution
from clawtree.core.errors import require
from clawtree.core.storage.disk import read_text

IGNORE_FILE = ".harborignore"
_PLAIN_BASH = re.compile(rb"(?!#!)|#! *(/usr)?/bin/(env +)?bash *\n")


def read_scripts(folder: Path | None, disk: TaskFiles, main: str) -> Tree:
    """Read a folder, less what its .harborignore files name. Its `main` script is made executable."""
    if folder is None:
        return {}
    tree = disk.scripts(folder)
    rules = {
        posixpath.dirname(name): _read_rules(folder / name) for name in tree if posixpath.basename(name) == IGNORE_FILE
    }
    if rules:
        tree = {name: file for name, file in tree.items() if not _is_ignored(name, file is None, rules)}
    if script := Folder(folder).find(main):
        file = tree.pop(script.name, None)
        require(file, f"{script} is no file, or {IGNORE_FILE} names it; the task needs it")
        assert file
        tree[main] = replace(file, executable=True)
    return tree


def read_solution(folder: Path | None, disk: TaskFiles, variables: dict[str, str]) -> Solution | None:
    """Return the solution in a folder, if it has one."""
    if "solve.sh" not in Folder(folder):
        return None
    files = read_scripts(folder, disk, "solve.sh")
    script = files["solve.sh"]
    interpreter = ["bash"] if script and _PLAIN_BASH.match(script.data) else []
    variables = {"DEBIAN_FRONTEND": "noninteractive", **variables}
    return Solution([*interpreter, "/solution/solve.sh"], files=files, env=variables)


def _read_rules(path: Path) -> Any:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(read_text(path).splitlines())


def _is_ignored(name: str, is_folder: bool, rules: dict[str, Any]) -> bool:
    """Whether a path, or a folder above it, is left out. As in git, the nearest rule that matches counts."""
    if posixpath.basename(name) == IGNORE_FILE:
        return True
    folders = [f"{parent}/" for parent in PurePosixPath(name).parents if parent.name]
    return any(next(_answers(path, rules), False) for path in [*folders, f"{name}/" if is_folder else name])


def _answers(path: str, rules: dict[str, Any]) -> Iterator[bool]:
    """Yield whether each file of rules that speaks of a path ignores it, the nearest first."""
    for parent in PurePosixPath(path).parents:
        prefix = f"{parent}/" if parent.name else ""
        if spec := rules.get(prefix.rstrip("/")):
            answer = spec.check_file(path.removeprefix(prefix)).include
            if answer is not None:
                yield answer
