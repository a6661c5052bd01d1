"""The one message type that every API dialect decodes to."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
IMAGE_NOTE = "[image omitted]"


@dataclass
class Tool:
    """A tool that the harness offers the model, with the JSON schema of its arguments."""

    name: str
    description: str
    parameters: dict[str, Any]

    def as_function(self) -> dict[str, Any]:
        """Return the tool in the form that Chat Completions and chat templates take."""
        return {"type": "function", "function": vars(self)}


@dataclass
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str
    """JSON text."""


@dataclass
class Message:
    """One message of a conversation."""

    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str = ""
    """The call that a message of the role `tool` answers."""
    images: list[str] = field(default_factory=list)
    """The images, for each of which `content` has an `IMAGE_NOTE`. In a request they are URLs or data URLs. In a
    recorded call they are hashes, and empty for an image that lay at a URL."""
