"""The host's Python inside a container, with its own loader and libraries, so that an image needs none."""

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from clawtree.core.errors import require
from clawtree.core.sandboxing import PYTHON

_LIST_FILES = "import ctypes, os, ssl; print(os.path.dirname(os.__file__)); print(open('/proc/self/maps').read())"


@dataclass(frozen=True)
class HostPython:
    """The command that starts the node's Python in a container, and the mounts that it needs there."""

    argv: list[str]
    mounts: dict[str, Path]
    prefix: str
    """The folder in which a container has those mounts."""

    @property
    def loader(self) -> Path:
        """The loader's path on the node."""
        return Path(self.argv[0].removeprefix(self.prefix))

    def moved(self, prefix: str) -> list[str]:
        """Return the command for a copy of the mounts in another folder."""
        return [word.replace(self.prefix, prefix) for word in self.argv]


@functools.cache
def host_python(prefix: str = "/opt/clawtree/host") -> HostPython:
    """Find the node's Python with its loader and libraries, by asking it which files it has mapped."""
    listing = subprocess.run(
        [PYTHON, "-I", "-S", "-c", _LIST_FILES], capture_output=True, text=True, env={}, check=False
    )
    require(not listing.returncode, f"{PYTHON} lacks part of its standard library; install the whole python3 package")
    standard_library, *maps = listing.stdout.splitlines()
    libraries = {Path(line.split()[-1]) for line in maps if ".so" in line.rpartition("/")[2]}
    loader = next(path for path in libraries if path.name.startswith(("ld-", "ld64.")))
    program = Path(os.path.realpath(PYTHON))
    folders = sorted({path.parent for path in libraries if not path.is_relative_to(standard_library)})
    search = ":".join(f"{prefix}{folder}" for folder in folders)
    needed = [program, Path(standard_library), *folders]
    return HostPython(
        [f"{prefix}{loader}", "--library-path", search, f"{prefix}{program}"],
        {f"{prefix}{path}": path for path in needed if not set(path.parents) & set(needed)},
        prefix,
    )
