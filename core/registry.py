"""The table behind each seam: engines, sandboxes, rollout kinds and algorithms.

A setting names an entry in one of three ways:

    engine=vllm                   a shipped name, from the table
    engine=my_engine.py:KIND      an object in a file, which travels with the run, as do the neighbours it imports
    engine=my_package.sglang:KIND an object in a package, which every node must have
"""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from clawtree.core.errors import InputError, chosen
from clawtree.core.plugins import Plugin, names_plugin, read_plugin
from clawtree.core.storage.disk import user_path

T = TypeVar("T")
_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A reference to one entry of a table. It can be sent to any actor, which loads the entry itself."""

    key: str
    """The setting that named it."""
    source: Plugin | str
    """A user's file with its text, or an import path."""

    def load(self) -> T:
        if isinstance(self.source, Plugin):
            return self.source.load()
        try:
            return pkgutil.resolve_name(self.source)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"{self.key}={self.source} cannot be imported: {error}; install it on every node, or correct the name"
            ) from None


@dataclass(frozen=True)
class Registry(Generic[T]):
    """The entries that one setting can name. Each is imported only when it is loaded."""

    key: str
    """The setting, as messages name it."""
    shipped: Mapping[str, str]
    """Each shipped name's import path, as `module:name`."""

    def canonical(self, name: str) -> str:
        """Return a name as a run stores it, with a file's absolute path. An unknown name is refused."""
        if names_plugin(name):
            path, _, attribute = name.rpartition(":")
            return f"{user_path(path).resolve()}:{attribute}"
        if _IMPORT_PATH.fullmatch(name):
            return name
        return chosen(self.key, name, [*self.shipped, "FILE.py:NAME", "MODULE:NAME"])

    def entry(self, name: str) -> Entry[T]:
        """Return the reference to the entry with a canonical name. A user's file is read now."""
        if names_plugin(name):
            return Entry(self.key, read_plugin(name))
        return Entry(self.key, self.shipped.get(name, name))
