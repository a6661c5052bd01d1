"""The messages between the proxy, which pauses an agent between two turns, and the rollout worker's turn hook."""

from dataclasses import dataclass

from clawtree.core.records.script import Script


@dataclass(frozen=True)
class TurnEnd:
    """The proxy's notice that the main agent has finished a turn."""

    turn: int
    """The number of the main agent's replies so far."""
    final_reply: str | None = None
    """The text of the agent's last reply if it has stopped, and `None` while it still calls tools."""


@dataclass(frozen=True)
class TurnResponse:
    """The turn hook's answer to a `TurnEnd`, which lets the agent go on."""

    say: str = ""
    """The user's message. Without one, an agent that has stopped is done."""
    script: Script | None = None
    """The script that a replay plays from here on."""
    anchor: str = ""
    """The anchor state of the main agent's next call, by which GiGPO groups steps."""
