"""What passes between the proxy, which holds an agent between two turns, and the worker that runs its dynamic task."""

from dataclasses import dataclass

from clawtree.core.scripts import Script


@dataclass(frozen=True)
class TurnEnd:
    turn: int
    """The main agent's replies so far."""
    last_words: str | None = None
    """The text of its last reply, if it has stopped."""


@dataclass(frozen=True)
class TurnResponse:
    say: str = ""
    """The user's message. Without one, an agent that has stopped is done."""
    script: Script | None = None
    """In a replay, what is played from here on."""
    anchor: str = ""
    """For the main agent's next call."""
