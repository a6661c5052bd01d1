"""Taking a log parser out of an installed package, as a module that needs only the standard library.

A task's verifier has no network to install `swebench` or `swesmith` with, and they are too large to copy into thousands
of tasks. So each task gets the one function that reads its tests' output, with the definitions that it refers to.
"""

import ast
import builtins
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

from clawtree.core.errors import InputError, require


def standalone(parser: Callable[..., dict[str, str]], arguments: str = "log") -> str:
    """Return the source of a module whose `parse(log)` calls `parser` with `arguments`."""
    package = parser.__module__.partition(".")[0]
    parts = [
        f"# Taken from the package {package}, whose licence applies.",
        "from __future__ import annotations",
        "from types import SimpleNamespace",
        _with_definitions(parser),
        f"def parse(log):\n    return {parser.__name__}({arguments})",
    ]
    return "\n\n".join(parts) + "\n"


@cache
def _with_definitions(function: Callable[..., Any]) -> str:
    found: dict[str, str] = {}
    _define(function.__name__, function, found)
    return "\n\n".join(found.values())


def _define(name: str, value: Any, found: dict[str, str]) -> None:
    """Add the statement that defines `name`, after those that it needs."""
    if name in found:
        return
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    if isinstance(value, re.Pattern):
        found[name] = f"import re\n{name} = re.compile({value.pattern!r}, {value.flags})"
    elif isinstance(value, str | int | float):
        found[name] = f"{name} = {value!r}"
    elif is_standard and inspect.ismodule(value):
        found[name] = f"import {module} as {name}"
    elif is_standard and hasattr(value, "__name__"):
        found[name] = f"from {module} import {value.__name__} as {name}"
    elif inspect.isfunction(value) or inspect.isclass(value):
        found[name] = ""  # A function may call itself.
        source = _bare_source(value)
        scope = vars(sys.modules[module])
        for used in sorted(_global_names(symtable.symtable(source, module, "exec")) - vars(builtins).keys()):
            require(used in scope, f"its log parser uses `{used}`, which {module} does not define")
            _define(used, scope[used], found)
        del found[name]
        found[name] = source + ("" if name == value.__name__ else f"\n{name} = {value.__name__}")
    else:
        raise InputError(f"its log parser uses `{name}`, which cannot run outside its package")


def _bare_source(definition: Any) -> str:
    """Return the source of a function or a class, without docstrings and the annotations of signatures."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            if ast.get_docstring(node) and len(node.body) > 1:
                del node.body[0]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()"):
            raise InputError(f"its log parser uses `{ast.unparse(node)}`, which cannot run outside its package")
    return ast.unparse(tree)


def _global_names(scope: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_global_names, scope.get_children()))
