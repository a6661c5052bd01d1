"""Follow a repository's imports to the tests that a change affects."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import (
    json_text,
    lines_text,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Our test suite is slow, and I want CI to run only what a change can affect. The code is in `repo/`, and
`input/changes.json` lists the files that each pending change touches. A file in `repo/tests/` is affected by a change
if it imports a touched module. Work this out by reading the code: it will not run here. The `__init__.py` files are
empty, and do not matter.

- [1 indirect] Imports count through any number of other modules.
- [1 forms] `import app.core.x`, `from app.core import x` and `from app.core.x import run` all import `app/core/x.py`.
- [1 mentions] An import that appears only in a comment or a docstring is no import.
- [2 relative] Relative imports count.
- [2 lazy] So do imports inside functions.
- [3 typing] Imports under `if TYPE_CHECKING:` do not count.
- [3 dynamic] A call such as `importlib.import_module("app.core.x")` counts as an import.

Write `output/affected.csv` with the columns change, test, with one row for each change and each test file that it
affects, named like `tests/test_x.py`.
"""
OPTIONS: dict[str, Any] = {}
STYLES = "plain plain forms forms mentions relative lazy typing dynamic"


def _module(d: Draw, name: str, targets: Sequence[str]) -> tuple[str, list[str]]:
    """A module's text, and which of the targets it really imports."""
    top, body, real = [], ["def run():"], []
    for target, style in zip(targets, d.cases(9, STYLES)):
        _, package, leaf = target.split(".")
        if style == "relative" and name.startswith("app."):
            top.append(f"from {'.' if name.split('.')[1] == package else f'..{package}'} import {leaf}")
        elif style == "forms":
            top.append(d.pick([f"from app.{package} import {leaf}", f"from {target} import run as run_{leaf}"]))
        elif style == "mentions":
            top.insert(0, d.pick([f"# import {target}", f'"""Typical use:\n\nimport {target}\n"""']))
        elif style == "typing":
            top.append(f"from typing import TYPE_CHECKING\n\nif TYPE_CHECKING:\n    import {target}\n")
        elif style == "dynamic":
            top.append(f'import importlib\n\n{leaf} = importlib.import_module("{target}")')
        elif style == "lazy":
            body.append(f"    import {target}\n")
        else:
            top.append(f"import {target}")
        real += [] if style in ("mentions", "typing") else [target]
    if name.startswith("tests."):
        body[0] = "def test_it():"
    return lines_text([*top, "import vendor_sdk", "", "", *body, f'    vendor_sdk.check("{name}")']), real


def build(d: Draw) -> Draft:
    packages = ["core", "web", "jobs"]
    modules = [f"app.{d.pick(packages)}.{word}" for word in d.words(d.by_level(14, 18, 24))]
    tests = [f"tests.test_{word}" for word in d.words(d.by_level(10, 12, 14))]
    files = {f"repo/{folder}/__init__.py": "" for folder in ["app", *(f"app/{package}" for package in packages)]}
    paths = {name: f"{name.replace('.', '/')}.py" for name in modules + tests}
    reach: dict[str, set[str]] = {}
    for at, name in enumerate(paths):
        files[f"repo/{paths[name]}"], real = _module(d, name, d.some(modules[:at], d.between(1, 2) * (at > 3)))
        reach[name] = set(real).union(*(reach[target] for target in real))
    rare = [name for name in modules if 0 < sum(name in reach[test] for test in tests) <= len(tests) * 0.45]
    redraw_unless(len(rare) > 6)
    changes = dict(zip(d.ids("PR-", d.by_level(6, 8, 10)), d.shuffled(rare)))
    files["input/changes.json"] = json_text({change: [paths[name], "README.md"] for change, name in changes.items()})
    rows = [[change, paths[test]] for change, name in changes.items() for test in tests if name in reach[test]]
    return Draft(files, [Table("output/affected.csv", "change,test", rows, key=2)])


def solve(w: Desk) -> None:
    def imported(node: ast.AST, package: list[str]) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and w.follows("relative" if node.level else "forms"):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join(filter(None, [*parent, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and w.follows("dynamic") and ast.unparse(node.func).endswith("import_module"):
            yield ast.literal_eval(node.args[0])
        typing = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and w.follows("typing")
        if not typing and (w.follows("lazy") or not isinstance(node, ast.FunctionDef)):
            for child in ast.iter_child_nodes(node):
                yield from imported(child, package)

    importers = defaultdict(set)
    for path in w.paths("repo"):
        names = list(imported(ast.parse(w.files[path]), path.split("/")[1:-1]))
        names += [] if w.follows("mentions") else re.findall(r"(?m)^(?:# )?import (\S+)", w.files[path])
        for name in names:
            importers[f"{name.replace('.', '/')}.py"].add(path.removeprefix("repo/"))
    rows = []
    for change, touched in w.load("input/changes.json").items():
        affected = list({importer for path in touched for importer in importers[path]})
        for path in affected if w.follows("indirect") else []:
            affected.extend(importers[path] - set(affected))
        rows += [[change, path] for path in sorted(affected) if path.startswith("tests/")]
    w.table("output/affected.csv", "change,test", rows)
