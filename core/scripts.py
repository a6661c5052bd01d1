"""What a teacher that is no model says in a rollout."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Script:
    commands: list[str] = field(default_factory=list)
    """Shell commands, one for each turn."""
    farewell: str = "Done."
    questions: list[str] = field(default_factory=list)
    """For the user, one for each turn before the commands."""
    start: int = 0
    """The turns that were taken before it."""
