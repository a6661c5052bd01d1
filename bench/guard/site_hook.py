"""The hook that every Python under a checker runs at its start.

`python -c`, `python -m`, a PYTHONPATH or a script in the workspace put the agent's files first on the path, so a
planted `json.py` would run in place of the standard library's. The hook looks there last, and only for the checker's
own imports. A script that the agent wrote keeps its own path, and is confined.
"""

import os
import sys
from _frozen_importlib import ModuleSpec  # `importlib` itself could be a planted one.
from _frozen_importlib_external import PathFinder

from .facts import FOLDER, Facts, command_line, is_within

_PREFIXES = (sys.prefix, sys.base_prefix)
_CHECKERS_MODULES = (
    "csv",
    "filecmp",
    "glob",
    "hashlib",
    "json",
    "math",
    "os",
    "pathlib",
    "pytest",
    "re",
    "shutil",
    "sitecustomize",
    "subprocess",
    "unittest",
    "usercustomize",
    "yaml",
)
"""The modules that checkers themselves rely on, which no prompt can hand to the agent."""
_OWN_IMPORTS = ("opcode", "_opcode", "_opcode_metadata")
"""What the finder itself imports to decide on any other module."""
_OTHER_SYSTEMS_MODULES = ("_winapi", "msvcrt", "nt", "org", "winreg")


class InstalledFirst:
    """An import finder that passes over the workspace wherever the module is also installed."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._installed = ("<frozen ", *(entry + "/" for entry in self._trusted(sys.path)))

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        if hasattr(PathFinder, "find_distributions") and not self._facts.live:
            self._find_distributions = PathFinder.find_distributions
            PathFinder.find_distributions = self._installed_distributions  # type: ignore[assignment]

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if path is not None:
            return None
        trusted = self._trusted(sys.path)
        if name == "subprocess":
            from .children import confining_children

            return confining_children(PathFinder.find_spec(name, trusted), self._facts)
        if len(trusted) == len(sys.path):
            return None
        first = PathFinder.find_spec(name)
        if first is None or first.origin in self._facts.given:
            return first
        installed = PathFinder.find_spec(name, trusted)
        if self._facts.live and not self._is_relied_on(name, installed):
            return first  # The image's own project may be in the workspace, and root could install any package anyway.
        if installed and installed.origin and not self._is_asked_for(name):
            return installed
        if installed is None and (name in ("sitecustomize", "usercustomize") or self._is_installed_codes_import()):
            raise ModuleNotFoundError("No module named " + repr(name), name=name)
        return first

    def _is_relied_on(self, name: str, installed: "ModuleSpec | None") -> bool:
        """Whether the tests' own machinery means the installed module, or none, and not the workspace's."""
        if name in _OTHER_SYSTEMS_MODULES:
            return True
        if not (installed and installed.origin):
            return False
        if name in (*_CHECKERS_MODULES, *_OWN_IMPORTS):
            return name != "yaml"  # That is a project which a task may be about.
        is_standard = is_within(installed.origin, os.path.dirname(os.__file__)) and "-packages/" not in installed.origin
        return is_standard and self._is_installed_codes_import(depth=3)

    def _is_asked_for(self, name: str) -> bool:
        """Whether the task is to write a module of this name, which the checker then imports."""
        if name in _CHECKERS_MODULES:
            return False
        return self._facts.asks_for(name + ".py") and not self._is_installed_codes_import(depth=3)

    def _trusted(self, entries: "list[str]") -> "list[str]":
        return [entry for entry in entries if not self._is_agents(os.path.abspath(entry))]

    def _is_agents(self, folder: str) -> bool:
        """Whether a folder is the agent's. A virtual environment in the workspace keeps its own packages."""
        facts = self._facts
        is_own = any(is_within(prefix, facts.workspace) and is_within(folder, prefix) for prefix in _PREFIXES)
        return is_within(folder, facts.workspace) and not is_within(folder, facts.checker) and not is_own

    def _is_installed_codes_import(self, depth: int = 2) -> bool:
        """Whether an `import` statement of an installed library is asking for the module.

        Libraries try optional modules, as `subprocess` tries `msvcrt`. Test runners load theirs by a call.
        """
        import opcode

        frame = sys._getframe(depth)
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
            frame = frame.f_back
        code = frame.f_code
        is_statement = opcode.opname[code.co_code[frame.f_lasti]] == "IMPORT_NAME"
        return is_statement and (code.co_filename.startswith(self._installed) or "-packages/" in code.co_filename)

    def _installed_distributions(self, context: object = None) -> object:
        """Find distributions outside the workspace only. A planted `.dist-info` could register a plugin for pytest."""
        from importlib.metadata import DistributionFinder

        path = self._trusted(getattr(context, "path", sys.path))
        return self._find_distributions(DistributionFinder.Context(name=getattr(context, "name", None), path=path))


def run_images_customization() -> None:
    """Run the `sitecustomize` of a live container's image, which the guard's own has taken the place of."""
    facts = Facts.read()
    others = [entry for entry in sys.path if entry != FOLDER and not is_within(os.path.abspath(entry), facts.workspace)]
    spec = PathFinder.find_spec("sitecustomize", others) if facts.live else None
    if spec and spec.loader:
        spec.loader.exec_module(sys.modules["sitecustomize"])


def _install() -> None:
    facts = Facts.read()
    finder = InstalledFirst(facts)
    finder.install()
    script = getattr(sys, "argv", [""])[0]
    if any(map(facts.is_agents_program, _module_files() if script == "-m" else [script])):
        from .confinement import confine

        confine(facts, command_line())
        if script != "-m" and not facts.is_as_given(script):
            sys.meta_path.remove(finder)


def _module_files() -> "list[str]":
    """Return the files in the working folder that `python -m` may be about to run."""
    words = command_line()
    module = words[-len(sys.argv)].replace(".", "/")
    return [module + ".py", module + "/__main__.py"]


if __name__ == "clawtree_guard.site_hook":
    _install()
