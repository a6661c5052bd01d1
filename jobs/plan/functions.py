"""Turning a program's own reward function into a plugin that can travel to every node."""

import functools
import hashlib
import inspect
import linecache
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from clawtree.bench.scoring.settings import FUNCTION_PREFIX
from clawtree.core.errors import InputError, require
from clawtree.core.plugins import Plugin

_PLAIN = (str, bytes, int, float, complex, type(None), Path)


@dataclass(frozen=True, kw_only=True)
class FunctionPlugin(Plugin):
    """A function from memory. It is pickled only for its way to the workers, and never stored."""

    pickled: bytes = field(repr=False)
    digest: str
    """A digest of its code and data. As part of its name, it keeps a run from resuming with another reward."""

    def __str__(self) -> str:
        return f"{FUNCTION_PREFIX}{self.name}:{self.digest}"

    def load(self) -> Any:
        try:
            return _unpickle(self.pickled)
        except ImportError as error:
            raise InputError(f"the reward `{self.name}` needs a module ({error}); install it on every node") from None


_unpickle = functools.cache(pickle.loads)


def plugin_of(function: Callable[..., Any]) -> FunctionPlugin:
    """Return a function with all that it refers to, as it is now."""
    from ray import cloudpickle

    require(callable(function), f"verifier={function!r} is no function; name a file's function in the settings")
    plain = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    module = inspect.getmodule(plain)
    by_value = module is not None and module.__name__ != "__main__" and not _is_installed(module)
    name = getattr(plain, "__name__", type(plain).__name__)
    if by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:  # An object may refuse with any exception.
        raise InputError(
            f"the reward `{name}` cannot be sent to the workers ({error}); make connections and locks inside it"
        ) from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
    path = plain.__code__.co_filename if isinstance(plain, FunctionType) else ""
    source = "".join(linecache.getlines(path))
    digest = hashlib.sha256("\0".join(_describe(function, set())).encode(errors="replace")).hexdigest()[:12]
    return FunctionPlugin(path if source else f"<{name}>", name, source, pickled=pickled, digest=digest)


def _is_installed(module: ModuleType) -> bool:
    """Return whether every node can import a module, as they can the standard library and packages."""
    file = getattr(module, "__file__", None)
    if not file or sys.modules.get(module.__name__) is not module:
        return True
    return any(Path(file).is_relative_to(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib"))


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    """Yield what a value's behaviour depends on: code, and plain data. It is the same in any cell or process."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield from sorted("\0".join(_describe(item, seen)) for item in value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_names, value.co_consts), seen)
    elif id(value) not in seen:
        seen.add(id(value))
        yield type(value).__name__
        yield from _describe(_parts(value), seen)


def _parts(value: Any) -> tuple[Any, ...]:
    """Return what a mutable value or a function is made of. A library's objects count by their name alone."""
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, Mapping):
        return tuple(value.items())
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if _is_from_a_library(value):
        return tuple(getattr(value, name, None) for name in ("__name__", "pattern", "__wrapped__"))
    if isinstance(value, type):
        return tuple(each for each in vars(value).values() if isinstance(each, FunctionType))
    if not isinstance(value, FunctionType):
        return type(value), tuple(getattr(value, "__dict__", {}).items())
    used = tuple(value.__globals__.get(name) for name in _names_in(value.__code__))
    captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
    return value.__code__, value.__defaults__, value.__kwdefaults__, used, captured


def _is_from_a_library(value: Any) -> bool:
    module = inspect.getmodule(value)
    if module is None:
        return not isinstance(value, FunctionType)
    return module is value or (module.__name__ != "__main__" and _is_installed(module))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
