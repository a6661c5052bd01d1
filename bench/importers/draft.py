"""A Harbor task that is not yet on disk, and the entry of a source that it is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from clawtree.bench.formats.files import Tree
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import File


@dataclass(frozen=True)
class Draft:
    """The files of one Harbor task, by their paths in its folder."""

    files: Tree
    notes: list[str] = field(default_factory=list)
    """The ways in which the task may score otherwise than its source."""


@dataclass(frozen=True)
class Entry:
    """One task of a source: a folder, a row, or an item of a registry."""

    name: str
    """The name of the folder to write, which is the task's id."""
    convert: Callable[[], Draft]
    """Makes the task, or raises an `InputError` that says why it cannot."""


def refused(name: str, error: InputError) -> Entry:
    """Return the entry of a task that is already known to be beyond conversion."""

    def convert() -> Draft:
        raise error

    return Entry(name, convert)


def text_file(text: str) -> File:
    return File(text.encode(errors="replace"))


def script(text: str) -> File:
    return File(text.encode(errors="replace"), executable=True)


def toml_file(settings: dict[str, Any]) -> File:
    import tomlkit

    return text_file(tomlkit.dumps(settings))


@cache
def shipped(package: str | None, name: str) -> File:
    """Return a script that lies beside an importer's code, and goes into each of its tasks."""
    return script(resources.files(str(package)).joinpath(name).read_text())


def below(folder: str, tree: Tree) -> Tree:
    """Return a tree with its paths moved into `folder`."""
    return {f"{folder}/{name}": file for name, file in tree.items()}


def inside(folder: str, tree: Tree) -> Tree:
    """Return the part of a tree that lies in `folder`, with paths relative to it."""
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): file for name, file in tree.items() if name.startswith(prefix)}
