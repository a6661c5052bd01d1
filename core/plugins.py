"""A user's own code, named as `file.py:name`. Its text travels with the run, so no node needs the file."""

import functools
import sys
import traceback
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text, user_path


@dataclass(frozen=True)
class Plugin:
    """A name in a user's Python file, together with the text of that file."""

    path: str
    name: str
    source: str

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"

    def load(self) -> Any:
        """Run the file, once in each process, and return the named object."""
        module = _execute(self.path, self.source)
        require(hasattr(module, self.name), f"{self.path} defines no `{self.name}`; name one of its functions")
        return getattr(module, self.name)

    def explain(self, error: BaseException) -> str:
        """Describe an error, with the line of the user's file that raised it."""
        return _explain(self.path, error)


def names_plugin(value: str) -> bool:
    """Return whether a setting has the form `file.py:name`."""
    return value.rpartition(":")[0].lower().endswith(".py")


def read_plugin(value: str) -> Plugin:
    path, _, name = value.rpartition(":")
    file = user_path(path).resolve()
    return Plugin(str(file), name.strip(), read_text(file))


@functools.cache
def _execute(path: str, source: str) -> ModuleType:
    module = ModuleType(f"clawtree_plugin_{abs(hash((path, source))):x}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{_explain(path, error)}; correct it") from None
    return module


def _explain(path: str, error: BaseException) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    where = f"{path}, line {line}" if line else path
    return f"{where}: {type(error).__name__}: {str(error)[:500]}"
