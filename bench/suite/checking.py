"""The checker. In a sandbox it is the `__main__.py` of a folder that holds `key.json`."""

from __future__ import annotations

import itertools
import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clawtree.bench.suite.calling import call_confined
from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.formats import decoded
from clawtree.bench.suite.outputs import Draft, Json, Output, Plan, Program, Table, Text, Tree, Workspace, digest, mean

IMPERFECT = 0.8
"""Scales the reward of work that has any mistake."""
DAMAGED = 0.5
"""Scales it again when an input that should stay was changed."""

_KINDS = {kind.__name__: kind for kind in (Json, Plan, Program, Table, Text, Tree)}
_MAX_BYTES = 1 << 18
_MAX_FILES = 1000


class Folder:
    """A workspace on disk. Only small regular files, reached through no link, can be read."""

    call = staticmethod(call_confined)

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def read(self, path: str) -> str | None:
        try:
            details = (self._root / path).lstat()
            if stat.S_ISREG(details.st_mode) and details.st_size <= _MAX_BYTES and self._is_direct(path):
                return decoded((self._root / path).read_bytes())
        except OSError:
            pass
        return None

    def paths(self, folder: str) -> list[str]:
        walk = itertools.islice(os.walk(self._root / folder), _MAX_FILES) if self._is_direct(folder) else []
        files = (os.path.relpath(f"{parent}/{name}", self._root) for parent, _, names in walk for name in names)
        return list(itertools.islice(files, _MAX_FILES))

    def _is_direct(self, path: str) -> bool:
        return os.path.realpath(self._root / path) == str(self._root / path)


def answer_key(draft: Draft) -> dict[str, Any]:
    """An output's floor is the most that it scores untouched, or as a copy of an input. Credit starts above it."""
    before = {path: digest(text) for path, text in draft.files.items()}
    entries = []
    for output in draft.outputs:
        copies = [] if isinstance(output, Tree) else [{output.path: text} for text in draft.files.values()]
        floor = max(_score(output, Desk(files), before) for files in [draft.files, *copies])
        entries.append({"kind": type(output).__name__, "floor": floor, "fields": vars(output)})
    return {"before": before, "outputs": entries}


def grade(key: Mapping[str, Any], workspace: Workspace) -> dict[str, float]:
    before = key["before"]
    outputs = [(_KINDS[entry["kind"]](**entry["fields"]), entry["floor"]) for entry in key["outputs"]]
    staying = [path for path in before if not any(output.covers(path) for output, _ in outputs)]
    kept = all(digest(workspace.read(path)) == before[path] for path in staying)
    checks = {out.path: max(0.0, (_score(out, workspace, before) - floor) / (1 - floor)) for out, floor in outputs}
    progress = mean(list(checks.values()))
    reward = progress * (1 if progress == 1 else IMPERFECT) * (1 if kept else DAMAGED)
    # Doing nothing keeps the inputs too, and must not pass a check.
    checks.update(inputs_kept=float(kept and progress > 0), reward=reward)
    return {name: round(value, 4) for name, value in checks.items()}


def _score(output: Output, workspace: Workspace, before: Mapping[str, str]) -> float:
    try:
        return max(0.0, output.score(workspace, before))
    except Exception:  # Whatever a malformed file makes a parser raise.
        return 0.0


if __name__ == "__main__":
    verdict = grade(json.loads(Path(__file__).with_name("key.json").read_bytes()), Folder(Path.cwd()))
    print(f"\n{json.dumps(verdict)}")
