"""The harnesses, by name."""

from clawtree.actors.harness import claude_code, shell
from clawtree.actors.harness.launch import HarnessKind

HARNESSES: dict[str, HarnessKind] = {"shell": shell, "claude-code": claude_code}
