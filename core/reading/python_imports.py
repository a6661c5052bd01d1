"""Finding the Python files beside a user's file that it imports, directly or through each other.

Only what an `import` statement names is found, so that data and secrets in the same folder stay where they are. As for
a script, a file beside it comes before an installed package. It never replaces the standard library or Clawtree.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from clawtree.core.storage.disk import read_text


def imported_neighbours(file: Path, source: str) -> dict[str, str]:
    """Return the text of each file that `file` needs, by its path relative to their folder."""
    found = {file.name: source}
    waiting = [file.name]
    while waiting:
        importer = waiting.pop()
        for module in _imported_modules(importer, found[importer]):
            for name in _files_of(file.parent, module):
                if name not in found:
                    found[name] = read_text(file.parent / name)
                    waiting.append(name)
    del found[file.name]
    return found


def _imported_modules(importer: str, source: str) -> Iterator[list[str]]:
    """Yield the parts of each name that may be a module. `from a import b` gives `a.b`, which includes `a`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # Running the file reports it, with the line.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = importer.split("/")[: -node.level] if node.level else []
            module = node.module.split(".") if node.module else []
            yield from ([*package, *module, alias.name] for alias in node.names)


def _files_of(folder: Path, module: list[str]) -> Iterator[str]:
    """Yield the files that importing a module runs: those of its packages, and its own."""
    if module[0] in sys.stdlib_module_names or module[0] == "clawtree":
        return
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        if (folder / stem / "__init__.py").is_file():
            yield f"{stem}/__init__.py"
        elif (folder / f"{stem}.py").is_file():
            yield f"{stem}.py"
            return
