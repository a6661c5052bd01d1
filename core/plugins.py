"""A user's own code, named as `file.py:name`.

Its text travels with the run, as does that of the files beside it that it imports, so no node needs them. Each plugin's
files form a package of their own, so that two plugins can each have a `helpers.py`.
"""

import builtins
import functools
import importlib
import posixpath
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.reading.python_imports import imported_neighbours
from clawtree.core.storage.disk import read_text, user_path


@dataclass(frozen=True)
class Plugin:
    """A name in a user's Python file, together with the text of that file."""

    path: str
    name: str
    source: str
    neighbours: tuple[tuple[str, str], ...] = ()
    """The relative path and the text of each file beside it that it imports."""

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    @property
    def sources(self) -> dict[str, str]:
        """The text of each of its files, by absolute path."""
        folder = posixpath.dirname(self.path)
        return {self.path: self.source} | {posixpath.join(folder, name): text for name, text in self.neighbours}

    def load(self) -> Any:
        """Run the file, once in each process, and return the named object."""
        try:
            module = _package(self.path, self.source, self.neighbours).main_module()
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.explain(error)}; {self._remedy(error)}") from None
        require(hasattr(module, self.name), f"{self.path} defines no `{self.name}`; name one of its functions")
        return getattr(module, self.name)

    def explain(self, error: BaseException) -> str:
        """Describe an error, with the last line of the user's files that it passed."""
        sources = self.sources
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.lineno:
            places.append((str(error.filename), error.lineno))
        own = [f"{path}, line {line}" for path, line in places if path in sources]
        return f"{own[-1] if own else self.path}: {type(error).__name__}: {str(error)[:500]}"

    def _remedy(self, error: BaseException) -> str:
        if not isinstance(error, ModuleNotFoundError):
            return "correct it"
        return f"install it on every node, or put it beside {self.path} and name it in an `import` statement"


def names_plugin(value: str) -> bool:
    """Return whether a setting has the form `file.py:name`."""
    return value.rpartition(":")[0].lower().endswith(".py")


def read_plugin(value: str) -> Plugin:
    path, _, name = value.rpartition(":")
    file = user_path(path).resolve()
    source = read_text(file)
    return Plugin(str(file), name.strip(), source, tuple(sorted(imported_neighbours(file, source).items())))


class _Package(MetaPathFinder, Loader):
    """The importer of one plugin's files, which it serves from their text as the modules of a private package."""

    def __init__(self, path: str, source: str, neighbours: tuple[tuple[str, str], ...]) -> None:
        self._name = f"clawtree_plugin_{abs(hash((path, source, neighbours))):x}"
        self._folder, file = posixpath.split(path)
        stem = posixpath.splitext(file)[0].replace(".", "_")
        self._main = f"{self._name}.{stem}"
        self._files = {self._module_name(name): (name, text) for name, text in neighbours}
        self._top_names = {name.split(".")[1] for name in self._files}
        if self._main in self._files:  # A package of the file's own name is what an import means.
            self._main += "_file"
        self._files[self._main] = (file, source)
        self._stem = stem
        self._builtins = vars(builtins) | {"__import__": self._import}
        sys.meta_path.insert(0, self)

    def main_module(self) -> ModuleType:
        return importlib.import_module(self._main)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self._files)
        if name in self._files:
            file = self._files[name][0]
            is_package = is_package or file.endswith("/__init__.py")
            return ModuleSpec(name, self, origin=posixpath.join(self._folder, file), is_package=is_package)
        return ModuleSpec(name, self, is_package=True) if is_package else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._files:
            file, text = self._files[module.__name__]
            module.__file__ = posixpath.join(self._folder, file)
            vars(module)["__builtins__"] = self._builtins
            exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))

    def _module_name(self, file: str) -> str:
        return ".".join([self._name, *file.removesuffix(".py").removesuffix("/__init__").split("/")])

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Stand in for `__import__` in the plugin's files, so that `import helpers` means the plugin's own."""
        top = name.partition(".")[0]
        # A neighbour may import the named file. That file itself means an installed package, as `math_verify.py` would.
        is_main = (
            top == self._stem and top not in sys.stdlib_module_names and (globals or {}).get("__name__") != self._main
        )
        if not level and (top in self._top_names or is_main):
            return builtins.__import__(name, {"__package__": self._name}, None, fromlist, 1)
        return builtins.__import__(name, globals, locals, fromlist, level)


_package = functools.cache(_Package)
