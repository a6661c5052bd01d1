"""Settings of the harness."""

from dataclasses import dataclass

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.core.errors import chosen, require_positive

FULL_PROFILE_CONTEXT = 32_768


@dataclass
class HarnessSettings:
    name: str = "shell"
    profile: str = "auto"
    """`full`, `small` or `brief`. `auto` is `full` from 32,768 tokens of context, and `small` below."""
    max_turns: int = 30
    """Model calls per rollout."""
    timeout_s: float = 900
    """The agent's own time. Waiting for the model does not count."""

    def __post_init__(self) -> None:
        self.name = chosen("harness", self.name, HARNESSES)
        self.profile = chosen("harness.profile", self.profile, ["auto", "full", "small", "brief"])
        require_positive("harness", self, "max_turns", "timeout_s")

    def profile_for(self, context: int) -> str:
        if self.profile != "auto":
            return self.profile
        return "full" if context >= FULL_PROFILE_CONTEXT else "small"
