"""An endpoint's reply, held to what the request asked for. Many servers ignore a field that they do not know."""

import json
import re
from dataclasses import dataclass

from clawtree.core.chat.completion import Choice, Completion, Json
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Finish
from clawtree.proxy.chat import ApiError, ChatRequest, TokenLogprob
from clawtree.proxy.rendering.tool_format import parse_reply

_NAMED_AS = {
    "tool_choice": r"tool[_ ]choice",
    "tools": r"\btools\b|tool[_ ](choice|use)|function calling",
    "response_format": r"response_format|json_schema|response_?schema",
    "logprobs": r"logprobs",
    "n": r"""['"`]n\\?['"`]|\bn (must|should|value|[=>])|candidate_?count""",
}
"""The fields that a request cannot do without, and how servers name each in a refusal."""


@dataclass(frozen=True)
class EndpointReply:
    """One choice of a completion, after the request's stop sequences and limit on calls were applied to it."""

    choice: Choice
    message: Message
    finish: Finish
    stop: str | None
    logprobs: list[TokenLogprob]


def refused_field(body: Json, complaint: str) -> str | None:
    """Find the field of `body` that a server's refusal is about."""
    sent = (name for name in _NAMED_AS if name in body)
    return next((name for name in sent if re.search(_NAMED_AS[name], complaint, re.IGNORECASE)), None)


def read_replies(request: ChatRequest, completion: Completion) -> list[EndpointReply]:
    """Read the completion's replies. Raises `ApiError` where the endpoint has ignored a field of the request."""
    if len(completion.choices) < request.n:
        raise _ignored("n", "send one request for each reply")
    return [_read_reply(request, choice) for choice in completion.choices[: request.n]]


def _read_reply(request: ChatRequest, choice: Choice) -> EndpointReply:
    message = _read_message(choice)
    if not request.parallel_tool_calls:
        del message.tool_calls[1:]
    stop = min((each for each in request.stop if each in message.content), key=message.content.find, default=None)
    finish: Finish = "stop"
    if stop:
        message.content = message.content.partition(stop)[0]
        message.tool_calls = []
    elif choice.cut:
        finish = "length"
    elif message.tool_calls:
        finish = "tool_calls"
    _require_tool_choice(request, message, ended_early=bool(stop) or choice.cut)
    if finish == "stop" and not stop and not choice.message.get("refusal"):
        _require_json(request, message)
    logprobs = []
    if request.top_logprobs is not None and message.content:
        logprobs = _read_logprobs(choice)
    return EndpointReply(choice, message, finish, stop, logprobs)


def _read_message(choice: Choice) -> Message:
    """Split a choice into its thinking, its text and its calls.

    Servers give the thinking under either of two names, or leave it at the start of the text.
    """
    inner = parse_reply(choice.text or str(choice.message.get("refusal") or ""), [], fences=False)
    thoughts = (choice.message.get("reasoning_content"), choice.message.get("reasoning"), inner.reasoning)
    reasoning = next((thought for thought in thoughts if thought and isinstance(thought, str)), "")
    return Message("assistant", inner.content, reasoning=reasoning, tool_calls=list(choice.tool_calls))


def _require_tool_choice(request: ChatRequest, message: Message, ended_early: bool) -> None:
    called = {call.name for call in message.tool_calls}
    if request.tool_choice == "none" and called:
        raise _ignored("tool_choice", "leave the tools out of this request")
    if request.tool_choice == "required" and not called and not ended_early:
        raise _ignored("tool_choice", "use `auto`")
    if request.allowed_tools is not None and not called.issubset(request.allowed_tools):
        raise _ignored("tool_choice", "allow every tool")


def _require_json(request: ChatRequest, message: Message) -> None:
    if request.schema is None:
        return
    try:
        json.loads(request.prefill + message.content)
    except (ValueError, RecursionError):
        raise _ignored("response_format", "ask for the result as a tool call") from None


def _read_logprobs(choice: Choice) -> list[TokenLogprob]:
    try:
        return [
            TokenLogprob(*_token(entry), [_token(other) for other in entry.get("top_logprobs") or []])
            for entry in choice.logprobs["content"]
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise _ignored("logprobs", "leave it out") from None


def _token(entry: Json) -> tuple[bytes, float]:
    return bytes(entry.get("bytes") or entry["token"].encode()), float(entry["logprob"])


def _ignored(name: str, advice: str) -> ApiError:
    return ApiError("invalid", f"the endpoint does not honour `{name}`; {advice}, or use another endpoint")
