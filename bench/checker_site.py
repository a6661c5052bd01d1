"""Loaded as `sitecustomize` by every Python that a checker starts.

`python -c` and `python -m` put the working directory first on the path, so a `json.py` planted in the workspace
would run in place of the standard library's. This looks there last, and only for the checker's own imports.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_WORKDIR = ("", ".", os.environ.get("PWD"))
_INSTALLED = ("<frozen ", *(entry + "/" for entry in sys.path if entry not in _WORKDIR))
_find_distributions = getattr(PathFinder, "find_distributions", None)


def _trusted(entries: "list[str]") -> "list[str]":
    return [entry for entry in entries if entry not in _WORKDIR]


def _is_installed_codes_import() -> bool:
    """Libraries try optional modules, as `subprocess` tries `msvcrt`. Test runners load theirs by a call instead."""
    import opcode

    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    code = frame.f_code
    return code.co_filename.startswith(_INSTALLED) and opcode.opname[code.co_code[frame.f_lasti]] == "IMPORT_NAME"


class InstalledFirst:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        trusted = _trusted(sys.path)
        if path is not None or len(trusted) == len(sys.path):
            return None
        spec = PathFinder.find_spec(name, trusted)
        if spec is None and PathFinder.find_spec(name) and _is_installed_codes_import():
            raise ModuleNotFoundError("No module named " + repr(name), name=name)
        return spec


def _installed_distributions(context: object = None) -> object:
    """A planted `.dist-info` folder would otherwise register a plugin, as for pytest."""
    from importlib.metadata import DistributionFinder

    name, path = getattr(context, "name", None), _trusted(getattr(context, "path", sys.path))
    return _find_distributions and _find_distributions(DistributionFinder.Context(name=name, path=path))


if __name__ == "sitecustomize":
    sys.meta_path.insert(sys.meta_path.index(PathFinder), InstalledFirst)
    if _find_distributions:
        PathFinder.find_distributions = staticmethod(_installed_distributions)  # type: ignore[assignment]
