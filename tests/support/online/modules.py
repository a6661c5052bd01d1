"""Modules that stand in for a benchmark's own, or for heavy packages that its contract does not use."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import MagicMock


def provide(name, **members):
    sys.modules.setdefault(name, ModuleType(name)).__dict__.update(members)


class Absent:
    def __init__(self, names):
        self.names = names

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.names else None

    def create_module(self, spec):
        return MagicMock(name=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def do_without(names):
    sys.meta_path.insert(0, Absent(names.split()))
