"""Confining the agent's programs, in any language, that a Python checker starts with `subprocess`."""

import os
from _frozen_importlib import ModuleSpec

from .facts import Facts, is_within

_BUILD_TOOLS = ("cargo", "go", "gradle", "make", "mvn", "npm", "npx", "yarn")
"""The programs that run the workspace's code without naming a file."""


def confining_children(spec: "ModuleSpec | None", facts: Facts) -> "ModuleSpec | None":
    """Return the spec of `subprocess`, changed so that `Popen` confines commands that name a file in the workspace."""
    if spec is None or spec.loader is None:
        return spec
    execute = spec.loader.exec_module

    def execute_and_change(module):  # type: ignore[no-untyped-def]
        execute(module)
        start = module.Popen._execute_child

        def start_confined(popen, args, executable, preexec_fn, close_fds, pass_fds, cwd, *rest):  # type: ignore[no-untyped-def]
            command = [args] if isinstance(args, (str, bytes, os.PathLike)) else args
            words = [word.strip("'\"();") for part in command for word in os.fsdecode(part).split()]
            if _runs_workspace(words, os.fsdecode(cwd or "."), facts):
                preexec_fn = _Confining(facts, words, preexec_fn)
            return start(popen, args, executable, preexec_fn, close_fds, pass_fds, cwd, *rest)

        module.Popen._execute_child = start_confined

    spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
    return spec


def _runs_workspace(words: "list[str]", folder: str, facts: Facts) -> bool:
    paths = [os.path.abspath(os.path.join(folder, word)) for word in words]
    files = [path for path in paths if is_within(path, facts.workspace) and not is_within(path, facts.checker)]
    return any(map(os.path.isfile, files)) or any(word in _BUILD_TOOLS for word in words)


class _Confining:
    """The function that a child calls between its fork and its exec: the checker's own `preexec_fn`, then `confine`."""

    def __init__(self, facts: Facts, command: "list[str]", preexec_fn: object) -> None:
        from .confinement import confine

        self._confine = confine
        self._facts = facts
        self._command = command
        self._preexec_fn = preexec_fn

    def __call__(self) -> None:
        if callable(self._preexec_fn):
            self._preexec_fn()
        self._confine(self._facts, self._command)
