"""The scripted replies that stand in for a model when a task's solution is replayed."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Script:
    """The replies of one rollout, in order: the questions, the commands, then the farewell."""

    commands: list[str] = field(default_factory=list)
    """Shell commands, one for each turn."""
    farewell: str = "Done."
    questions: list[str] = field(default_factory=list)
    """Questions for the user, one for each turn before the commands."""
    start: int = 0
    """The number of turns that were taken before the script begins."""
