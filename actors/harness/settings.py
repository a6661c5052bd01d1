"""Settings of the harness."""

from dataclasses import dataclass

from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.core.errors import require_choice, require_positive

FULL_PROFILE_CONTEXT = 32_768


@dataclass
class HarnessSettings:
    name: str = "shell"
    profile: str = "auto"
    """`full` is the harness as its users run it, `small` has a short prompt, and `auto` is `full` from 32k context."""
    max_turns: int = 30
    """Model calls per rollout."""
    timeout_s: float = 900
    """The agent's own time. Waiting for the model does not count."""

    def __post_init__(self) -> None:
        self.name = self.name.lower()
        require_choice("harness", self.name, HARNESSES)
        require_choice("harness.profile", self.profile, ["auto", "small", "full"])
        require_positive("harness", self, "max_turns", "timeout_s")

    def is_small(self, context: int) -> bool:
        return self.profile == "small" or (self.profile == "auto" and context < FULL_PROFILE_CONTEXT)
