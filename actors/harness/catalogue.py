"""The harnesses, by name."""

from clawtree.actors.harness.builtin import claude_code, codex, gemini_cli, mini_swe_agent, openclaw, opencode, shell
from clawtree.actors.harness.custom import read_harness
from clawtree.actors.harness.launch import HarnessKind
from clawtree.core.storage.disk import user_path

HARNESSES: dict[str, HarnessKind] = {
    "shell": shell,
    "claude-code": claude_code,
    "codex": codex,
    "openclaw": openclaw,
    "opencode": opencode,
    "mini-swe-agent": mini_swe_agent,
    "gemini-cli": gemini_cli,
}


def is_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def load_harness(name: str) -> tuple[str, HarnessKind]:
    """A user's harness goes by its file's name."""
    return (user_path(name).stem, read_harness(user_path(name))) if is_file(name) else (name, HARNESSES[name])
