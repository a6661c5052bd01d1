"""The one message type that every API dialect decodes to."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
IMAGE_NOTE = "[image omitted]"


@dataclass
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]

    def as_function(self) -> dict[str, Any]:
        """As Chat Completions and chat templates take it."""
        return {"type": "function", "function": vars(self)}


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text."""


@dataclass
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str = ""
    """For the role `tool`: the call that this message answers."""
    images: list[str] = field(default_factory=list)
    """`content` has `IMAGE_NOTE` in the place of each. In a request they are URLs or data URLs. In a call they are
    hashes, and empty for one that lay at a URL."""
