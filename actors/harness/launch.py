"""What a harness module is given, and what it provides."""

from dataclasses import dataclass
from typing import Protocol

from clawtree.core.sandboxing import Command

MODEL_NAME = "policy"
"""What harnesses are told the model is called. It enters their prompts, so it is the same in every run."""


@dataclass(frozen=True)
class Launch:
    prompt: str
    url: str
    """The proxy, as seen from the sandbox, without `/v1`."""
    key: str
    profile: str
    context: int
    max_tokens: int
    reply_timeout_s: float


class HarnessKind(Protocol):
    def install(self) -> None:
        """Put the harness into this node's cache, unless it is there."""

    def command(self, launch: Launch) -> Command: ...
