"""A chat completion, read from an endpoint's answer."""

import json
from dataclasses import dataclass
from typing import Any

import orjson

from clawtree.core.records.messages import ToolCall

Json = dict[str, Any]
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
"""Finish reasons of a server that failed in mid-reply, though its status is 200."""


@dataclass(frozen=True)
class Choice:
    """One reply of a completion."""

    message: Json
    """The reply with all the fields that the server gave it."""
    text: str
    tool_calls: list[ToolCall]
    finish_reason: str
    logprobs: Any

    @property
    def cut(self) -> bool:
        return self.finish_reason == "length"

    @property
    def filtered(self) -> bool:
        return self.finish_reason == "content_filter"


@dataclass(frozen=True)
class Completion:
    """The replies to one request, and its token usage."""

    choices: list[Choice]
    prompt_tokens: int
    """0 where the server does not count them, as is `reply_tokens`."""
    reply_tokens: int


class NoCompletion(Exception):
    """An answer with status 200 holds no reply."""


def read_completion(text: str) -> Completion:
    """Parse the body of an answer with status 200. Raises `NoCompletion` if it holds no reply."""
    try:
        body = _parse(text)
        choices = [_read_choice(choice) for choice in body["choices"]]
        usage = body.get("usage")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        choices = []
    if not choices:
        raise NoCompletion(f"it is not a chat completion: {text}")
    prompt_tokens = _count(usage, "prompt_tokens")
    reply_tokens = _count(usage, "completion_tokens")
    if prompt_tokens:  # Some servers count thinking in the total alone.
        reply_tokens = max(reply_tokens, _count(usage, "total_tokens") - prompt_tokens)
    return Completion(choices, prompt_tokens, reply_tokens)


def message_text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def _parse(text: str) -> Any:
    """Parse JSON, replacing any half of a surrogate pair, which UTF-8 could not store."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))


def _read_choice(fields: Json) -> Choice:
    finish_reason = str(fields.get("finish_reason") or "")
    if finish_reason in _BROKEN_OFF:
        raise NoCompletion(f"the reply broke off ({fields.get('error') or finish_reason})")
    message = fields["message"]
    calls = [_read_call(call) for call in message.get("tool_calls") or []]
    choice = Choice(message, message_text(message), calls, finish_reason, fields.get("logprobs"))
    # A model may end its turn without a word. Then the server still says who spoke, and why it stopped.
    silent = not (choice.text or calls or message.get("refusal"))
    if silent and not (message and finish_reason) and not (choice.cut or choice.filtered):
        raise NoCompletion("the reply is empty")
    return choice


def _read_call(fields: Json) -> ToolCall:
    function = fields["function"]
    arguments = function.get("arguments") or "{}"
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(str(fields.get("id") or ""), str(function["name"]), arguments)


def _count(usage: Any, key: str) -> int:
    if isinstance(usage, dict) and isinstance(usage.get(key), int):
        return max(usage[key], 0)
    return 0
