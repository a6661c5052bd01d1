"""Loaded as `sitecustomize` by every Python that a checker starts.

`python -c` and `python -m` put the working directory first on the path, so a `json.py` planted in the workspace
would run in place of the standard library's. This finds installed modules before that entry is looked at.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_INSTALLED = list(sys.path)
_WORKDIR = os.environ.get("PWD")


class InstalledFirst:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if path is not None or sys.path[0] not in ("", _WORKDIR):
            return None
        return PathFinder.find_spec(name, _INSTALLED)


if __name__ == "sitecustomize":
    sys.meta_path.insert(sys.meta_path.index(PathFinder), InstalledFirst)
