"""What all SWE formats say of a task, and the fields that their rows share."""

import importlib
import json
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from clawtree.bench.importers.swe.container.grade import END, START
from clawtree.core.errors import ClawtreeError, InputError, require
from clawtree.core.reading.fields import Fields, text

CONDA_PROGRAMS = "/opt/miniconda3/envs/testbed/bin"


@dataclass(frozen=True)
class Instance:
    """One issue of the repository that an image has at /testbed."""

    repository: str
    image: str
    issue: str
    eval_script: str
    """Runs the tests, and prints their output between the grader's two markers."""
    log_parser: str
    """The source of a module whose `parse(log)` returns each test's status."""
    expected: dict[str, Any]
    """The statuses that tell a fix, as `unmet` of the grader reads them."""
    solution: str
    """The diff that fixes the issue, or the empty string."""
    solution_files: list[str]
    test_files: list[str] = field(default_factory=list)
    bug: str = ""
    """The diff that makes the issue, where the image does not have it yet. It is then `solution`, in reverse."""
    hide: str = ""
    """Commands that delete what the agent must not see."""
    programs: str = CONDA_PROGRAMS
    """The folder of the repository's Python, which goes first on the agent's PATH."""


class MissingExtra(ClawtreeError):
    """A package of the `swe` extra is missing. It stops the import, since no row would do better."""


def makers_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingExtra(f"these rows need the `swe` extra ({error}); run: pip install '.[swe]'") from None


def read_issue(where: str, row: Fields) -> str:
    return text(where, row, "problem_statement", "the issue to resolve")


def read_expected(where: str, row: Fields) -> dict[str, Any]:
    """Read the tests that a fix makes pass, and those that it must not break."""
    expected = {key: decoded(where, row, key, list) for key in ("fail_to_pass", "pass_to_pass")}
    valid = all(isinstance(name, str) for names in expected.values() for name in names)
    require(valid, f"{where}: FAIL_TO_PASS and PASS_TO_PASS must be lists of tests' names")
    require(expected["fail_to_pass"], f"{where} has no test in FAIL_TO_PASS, so doing nothing would solve it")
    return expected


def decoded(where: str, row: Fields, key: str, kind: type) -> Any:
    """Return a list or an object, which data sets store either as such or as JSON text."""
    value = row.get(key) or kind()
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    require(isinstance(value, kind), f"{where}: `{key}` must be a JSON {'list' if kind is list else 'object'}")
    return value


def read_diff(where: str, row: Fields, key: str) -> tuple[str, list[str]]:
    """Return a diff and the files that it changes. Both are empty if the row has none."""
    unidiff = makers_module("unidiff")
    diff = str(row.get(key, ""))
    if not diff.strip():
        return "", []
    diff = diff if diff.endswith("\n") else f"{diff}\n"
    try:
        changes = unidiff.PatchSet(diff)
    except unidiff.UnidiffParseError as error:
        raise InputError(f"{where}: `{key}` is no diff ({str(error).strip()})") from None
    require(changes, f"{where}: `{key}` is no diff")
    sides = {side.strip('"') for change in changes for side in (change.source_file, change.target_file)}
    return diff, sorted({side.partition("/")[2] for side in sides - {"/dev/null"}})


def marked_script(set_up: list[str], test_command: str) -> str:
    """Return an `eval_script` that runs these commands."""
    return "\n".join(["#!/bin/bash", *set_up, f"echo '{START}'", test_command, f"echo '{END}'", ""])
