"""A hint: the known success of which a training rollout is given the first part."""

from dataclasses import dataclass, field
from typing import Any

from clawtree.core.records.messages import Message, ToolCall
from clawtree.core.records.script import Script

REFERENCE = "reference"
"""The source of a hint that comes from the task's reference solution."""


@dataclass(frozen=True)
class Hint:
    """The start that all the rollouts of one group share.

    Each turn of the success is an equal part of it. So a `share` of 0.5 of three turns gives the first reply whole,
    and the first half of the second one's tokens. The last reply is never given whole.
    """

    share: float
    source: str
    """`REFERENCE`, `run:ID` for an earlier rollout of this run, or `teacher:ID` for one of another run."""
    replies: list[Message] = field(default_factory=list)
    """The main agent's replies. Empty where the success is a solution's `script`, which the rollout worker adds."""
    script: Script | None = None
    only_agent: bool = False
    """Whether the harness makes no call but its main agent's, so that a request without tools is one of those too."""


def hint_from(fields: dict[str, Any]) -> Hint:
    """Return the hint of which `dataclasses.asdict` gave these fields."""
    replies = [
        Message(**reply | {"tool_calls": [ToolCall(**call) for call in reply["tool_calls"]]})
        for reply in fields["replies"]
    ]
    script = Script(**fields["script"]) if fields["script"] else None
    return Hint(fields["share"], fields["source"], replies, script, fields["only_agent"])
