"""The table of shipped harnesses, and loading a harness by its name or its YAML file."""

from importlib import import_module
from typing import cast

from clawtree.actors.harness.custom import read_harness
from clawtree.actors.harness.launch import HarnessKind
from clawtree.core.storage.disk import user_path


def _builtin(module: str) -> HarnessKind:
    return cast(HarnessKind, import_module(f"clawtree.actors.harness.builtin.{module}"))


HARNESSES = {
    "shell": _builtin("shell"),
    "claude-code": _builtin("claude_code"),
    "codex": _builtin("codex"),
    "openclaw": _builtin("openclaw"),
    "opencode": _builtin("opencode"),
    "mini-swe-agent": _builtin("mini_swe_agent"),
    "gemini-cli": _builtin("gemini_cli"),
}


def is_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def load_harness(name: str) -> tuple[str, HarnessKind]:
    """Return a harness with its name in the run. A user's harness is named after its file."""
    if is_file(name):
        path = user_path(name)
        return path.stem, read_harness(path)
    return name, HARNESSES[name]
