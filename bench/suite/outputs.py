"""What a task expects, and the share of it that a workspace has. Every kind is plain data, sent to the checker."""

from __future__ import annotations

import csv
import hashlib
import importlib
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from clawtree.bench.suite.formats import Row

_NEARLY = 0.95


class Workspace(Protocol):
    def read(self, path: str) -> str | None: ...

    def paths(self, folder: str) -> list[str]: ...

    def call(self, source: str, function: str, cases: Sequence[Sequence[Any]]) -> list[Any]: ...


@dataclass
class Output:
    path: str

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        """At most 1. `before` has a digest of each input. It may raise on a malformed file."""
        raise NotImplementedError

    def covers(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.path}/")


@dataclass
class Draft:
    files: dict[str, str]
    outputs: Sequence[Output]


@dataclass
class Table(Output):
    """CSV rows in any order, named by their first `key` cells. Half is for whole rows, and half for columns."""

    header: str
    rows: Sequence[Sequence[Any]]
    key: int = 1

    def is_trivial(self) -> bool:
        """It is empty, or one guess fits every row."""
        values = {tuple(row[self.key :]) for row in self.rows}
        return len(values) < 2 and values != {()}

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        width = len(self.header.split(","))
        numeric = [any(not isinstance(row[column], str) for row in self.rows) for column in range(width)]

        def keyed(rows: Sequence[Sequence[Any]]) -> dict[tuple[str, ...], tuple[str, ...]]:
            cells = [tuple(map(_cell, row, numeric)) for row in rows]
            return {row[: self.key]: row[self.key :] for row in cells}

        rows = [list(row.values()) for row in _read_rows(workspace, self.path, self.header)]
        expected, given = keyed(self.rows), keyed(rows)
        repeats = len(rows) - len(given)
        whole = _credit(expected, given, repeats)
        columns = [
            _credit({key: row[at] for key, row in expected.items()}, {k: row[at] for k, row in given.items()}, repeats)
            for at in range(width - self.key)
            if len({row[at] for row in expected.values()}) > 1
        ]
        return (whole + mean(columns or [whole])) / 2


@dataclass
class Json(Output):
    """Objects are compared key by key, and lists as a whole."""

    value: Mapping[str, Any]

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        return _credit(_leaves(self.value), _leaves(json.loads(workspace.read(self.path) or "")))


@dataclass
class Text(Output):
    text: str

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        expected, given = _tidy(self.text), _tidy(workspace.read(self.path) or "")
        if given == expected:
            return 1.0
        wanted, found = Counter(filter(None, expected)), Counter(filter(None, given))
        total = sum(wanted.values())
        return _NEARLY * (sum((wanted & found).values()) - max(0, sum(found.values()) - total)) / total


@dataclass
class Tree(Output):
    """All the files under a folder. Each right change earns, and each change that nobody asked for costs as much."""

    files: Mapping[str, str]

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        wanted = {path: digest(text) for path, text in self.files.items()}
        found = {path: digest(workspace.read(path)) for path in workspace.paths(self.path)}
        if found == wanted:
            return 1.0
        paths = {*wanted, *found, *filter(self.covers, before)}
        due = {path for path in paths if wanted.get(path) != before.get(path)}
        wrong = {path for path in paths if wanted.get(path) != found.get(path)}
        earning = due & set(wanted) or due
        # Where few files should stay, each weighs more, so that deleting everything earns nothing.
        scale = min(len(earning), len(set(wanted) - due) or len(earning))
        return _NEARLY * (len(earning - wrong) / len(earning) - len(wrong - due) / scale)


@dataclass
class Plan(Output):
    """A CSV file with many right answers. The `judge(rows, facts)` of the named module scores it."""

    header: str
    module: str
    facts: Mapping[str, Any]

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        rows = _read_rows(workspace, self.path, self.header)
        return importlib.import_module(self.module).judge(rows, self.facts) if rows else 0.0


@dataclass
class Program(Output):
    """A function of the agent's, tried on groups of cases. The checker has only one digest of each group's results."""

    function: str
    groups: Sequence[tuple[Sequence[Sequence[Any]], str]]

    @classmethod
    def of(cls, path: str, function: str, groups: Sequence[Sequence[tuple[Sequence[Any], Any]]]) -> Program:
        """Each case is the arguments and the result."""
        hidden = [([case[0] for case in cases], digest(_canonical([case[1] for case in cases]))) for cases in groups]
        return cls(path, function, hidden)

    def score(self, workspace: Workspace, before: Mapping[str, str]) -> float:
        everything = [case for cases, _ in self.groups for case in cases]
        results = iter(workspace.call(workspace.read(self.path) or "", self.function, everything))
        return mean([digest(_canonical([next(results, None) for _ in cases])) == due for cases, due in self.groups])


def digest(text: str | None) -> str:
    return "unreadable" if text is None else hashlib.sha256("\n".join(_tidy(text)).encode()).hexdigest()[:32]


def mean(values: Sequence[float]) -> float:
    return round(sum(values) / len(values), 9)


def _credit(expected: Mapping[Any, Any], given: Mapping[Any, Any], repeats: int = 0) -> float:
    """Counted from what giving the commonest value everywhere would earn. A surplus entry cancels a right one."""
    right = sum(given.get(key) == value for key, value in expected.items())
    surplus = repeats + len(given.keys() - expected.keys())
    commonest = max(Counter(expected.values()).values())
    free = commonest if 1 < commonest < len(expected) else 0
    return max(0.0, (right - surplus - free) / (len(expected) - free))


def _read_rows(workspace: Workspace, path: str, header: str) -> list[Row]:
    lines = (line for line in csv.reader(io.StringIO(workspace.read(path) or ""), skipinitialspace=True) if any(line))
    names = [name.strip().lower() for name in next(lines, [])]
    places = {name: names.index(name) for name in header.split(",")}
    return [{name: "".join(line[at : at + 1]).strip() for name, at in places.items()} for line in lines]


def _cell(value: Any, numeric: bool) -> str:
    try:
        return _canonical(float(value)) if numeric else value
    except ValueError:
        return value


def _canonical(value: Any) -> str:
    def number(text: str) -> float:
        return round(float(text), 6) + 0.0

    return json.dumps(json.loads(json.dumps(value), parse_int=number, parse_float=number), sort_keys=True)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], str]:
    if not (isinstance(value, dict) and value):
        return {path: _canonical(value)}
    return {place: leaf for key, child in value.items() for place, leaf in _leaves(child, (*path, key)).items()}


def _tidy(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().lstrip("\n").split("\n")]
