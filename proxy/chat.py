"""A model call between the dialects and the back ends: request, reply and refusal."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import orjson

from clawtree.core.records.messages import Message, Tool
from clawtree.core.records.rollout import Finish

ErrorKind = Literal[
    "invalid", "authentication", "not_found", "conflict", "gone", "too_large", "overflow", "busy", "server"
]
ToolChoice = Literal["auto", "none", "required"]
_STATUS = {
    "invalid": 400,
    "authentication": 401,
    "not_found": 404,
    "conflict": 409,
    "gone": 410,
    "too_large": 413,
    "overflow": 400,
    "busy": 429,
    "server": 500,
}


@dataclass
class ChatRequest:
    """A model call in Clawtree's own form, into which each API's dialect decodes its JSON."""

    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    model: str = ""
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    stream: bool = False
    stream_usage: bool = False
    wire_tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The fields that the dialect needs to write a call to each tool, by its name."""
    tool_choice: ToolChoice = "auto"
    allowed_tools: list[str] | None = None
    """The tools that may be called, if not all. A named tool is `required`, with its name alone here."""
    parallel_tool_calls: bool = True
    strict_tools: list[str] = field(default_factory=list)
    """The tools whose calls were promised to meet their schemas, even if the client forces no call."""
    schema: dict[str, Any] | None = None
    """The JSON schema that the reply's text must meet."""
    strict_schema: bool = False
    """Whether the client was promised that the reply meets every keyword of `schema`."""
    prefill: str = ""
    """The start of the reply's text, which the model continues. It is not among `messages`."""
    thinking: bool | None = None
    """Whether the client asked for thinking. `None` if it did not say."""
    top_logprobs: int | None = None
    """The alternatives to list beside each token's log-probability. `None` asks for no log-probabilities."""
    n: int = 1
    """The number of replies."""
    temperature: float | None = None
    """The rollout's own temperature, in place of the run's. Its session sets this, and never a client."""


@dataclass(frozen=True)
class TokenLogprob:
    """A token of a reply, as it is shown to a client that asked for log-probabilities."""

    token: bytes
    logprob: float
    top: list[tuple[bytes, float]] = field(default_factory=list)
    """The likeliest tokens at its place, in falling order."""


@dataclass(frozen=True)
class ChatReply:
    """The reply to a `ChatRequest`, which the dialect encodes as its API's JSON."""

    call: int
    """The call's index in the tree."""
    message: Message
    finish: Finish
    prompt_tokens: int
    reply_tokens: int
    stop: str | None = None
    """The request's stop sequence that ended the reply."""
    logprobs: list[TokenLogprob] = field(default_factory=list)
    others: list["ChatReply"] = field(default_factory=list)
    """The further replies of a request for several."""


class ApiError(Exception):
    """An error that is sent to the client, in its dialect's shape."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = _STATUS[kind]


class ContextOverflow(ApiError):
    """The prompt is longer than the context.

    Each dialect words this as its API does, because harnesses match the words before they compact.
    """

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__("overflow", f"{tokens} tokens exceed the limit of {limit}")
        self.tokens = tokens
        self.limit = limit


class Pending(Protocol):
    """A request that has been accepted."""

    @property
    def prompt_tokens(self) -> int: ...

    async def reply(self) -> ChatReply:
        """Sample the reply, and record the call in its tree."""


@dataclass(frozen=True)
class Answered:
    """A request whose reply is in its tree already."""

    answer: ChatReply

    @property
    def prompt_tokens(self) -> int:
        return self.answer.prompt_tokens

    async def reply(self) -> ChatReply:
        return self.answer


def estimate_tokens(request: ChatRequest) -> int:
    """Estimate a prompt's length where no tokenizer is known, at four bytes a token."""
    return len(orjson.dumps([request.messages, request.tools])) // 4
