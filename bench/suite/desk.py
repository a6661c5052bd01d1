"""A workspace in memory, on which reference solutions work."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from clawtree.bench.suite.calling import results
from clawtree.bench.suite.formats import Row, csv_text, json_text


class Desk:
    def __init__(
        self, files: Mapping[str, str], options: Mapping[str, Any] | None = None, rules: Collection[str] = ()
    ) -> None:
        self.files = dict(files)
        self._options = options or {}
        self._rules = rules

    def __getitem__(self, option: str) -> Any:
        """A value that the prompt gives."""
        return self._options[option]

    def follows(self, rule: str) -> bool:
        return rule in self._rules

    def read(self, path: str) -> str | None:
        return self.files.get(path)

    def paths(self, folder: str) -> list[str]:
        return sorted(path for path in self.files if path.startswith(f"{folder}/"))

    def call(self, source: str, function: str, cases: Sequence[Sequence[Any]]) -> list[Any]:
        """In this process: a desk holds only the families' own code."""
        return [json.loads(result) for result in results(source, function, cases)]

    def lines(self, path: str) -> list[str]:
        return self.files[path].splitlines()

    def rows(self, path: str) -> list[Row]:
        return list(csv.DictReader(io.StringIO(self.files[path])))

    def load(self, path: str) -> Any:
        return json.loads(self.files[path])

    def table(self, path: str, header: str, rows: Iterable[Sequence[object]]) -> None:
        self.files[path] = csv_text(header, rows)

    def dump(self, path: str, value: object) -> None:
        self.files[path] = json_text(value)
