"""Changing a request so that a server takes it, in ways that keep what the answer means.

Tools, schemas and the like are never left out. A caller that sends `stop` or `parallel_tool_calls` applies them to
the reply as well, since they may be.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from clawtree.core.chat.completion import Json

LEAST_REPLY_TOKENS = 1024
THINKING_FIELDS = ("reasoning_effort", "chat_template_kwargs", "enable_thinking", "thinking")
_DROPPABLE = (*THINKING_FIELDS, "temperature", "top_p", "top_k", "parallel_tool_calls", "stop")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_NAMES_LIMIT = re.compile(r"max_?(completion|output|new)?_?tokens", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w-])\d{4,7}(?![\w-])")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's own mark for a call that it did not make."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Change:
    """One edit of a request's body."""

    apply: Callable[[Json], Json]
    note: str = ""
    """The log's description of the edit."""
    lasting: bool = True
    """Whether later requests get it from the start."""


class Adaptation:
    """What one server is known to take, and to refuse."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._lasting: dict[str, Change] = {}
        self._taken: set[str] = set()
        self._said: set[str] = set()

    def apply(self, body: Json) -> Json:
        """Make the changes that this server is known to need."""
        for change in self._lasting.values():
            body = change.apply(body)
        return body

    def propose(self, body: Json, complaint: str) -> Change | None:
        """Find a change that may answer the server's complaint about `body`."""
        return next((change for change in self._candidates(body, complaint) if change.apply(body) != body), None)

    def learn(self, body: Json, changes: Sequence[Change]) -> None:
        """Note that the server answered `body`, after these changes."""
        self._taken.update(_parameter(body, name) for name in _DROPPABLE if name in body)
        for change in changes:
            if change.lasting:
                self._lasting[change.note] = change
            if change.note and change.note not in self._said:
                self._said.add(change.note)
                log.warning("%s %s", self._server, change.note)

    def _candidates(self, body: Json, complaint: str) -> Iterator[Change]:
        """Yield the changes that the complaint suggests, the likeliest first."""
        if "max_completion_tokens" in complaint and "max_tokens" in body and not _stated_limit(body, complaint):
            yield Change(_rename_limit, "refuses `max_tokens`, so it is sent as `max_completion_tokens`")
        if "thought_signature" in complaint:
            yield Change(_sign_calls, "wants a thought signature on calls that it did not make, so they are marked")
        if "reasoning_content" in complaint:
            yield Change(_drop_reasoning, "refuses `reasoning_content`, so earlier thinking is left out")
        if re.search(r"\bstrict\b", complaint):
            yield Change(_drop_strict, "refuses `strict` in a tool, so it is left out", lasting=False)
        for name in _DROPPABLE:
            if name in body and re.search(rf"\b{name}\b", complaint):
                yield self._dropping(body, name)
        if _NAMES_LIMIT.search(complaint):
            if limit := _stated_limit(body, complaint):
                yield Change(partial(_cap_limit, limit), f"allows replies of {limit} tokens, so no more are asked for")
            yield HALVE_LIMIT
        # No server knows every spelling of the switch for thinking, and some do not say which they refuse.
        for name in THINKING_FIELDS:
            if name in body and _parameter(body, name) not in self._taken:
                yield self._dropping(body, name)

    def _dropping(self, body: Json, name: str) -> Change:
        """Return the change that leaves a parameter out.

        One that the server has taken before is left out just once, so that no request spoils others.
        """
        parameter = _parameter(body, name)

        def drop(later: Json) -> Json:
            return {key: value for key, value in later.items() if _parameter(later, key) != parameter}

        return Change(drop, f"refuses `{parameter}`, so it is left out", lasting=parameter not in self._taken)


def _parameter(body: Json, name: str) -> str:
    """Name a parameter, with its value where servers take some values and refuse others."""
    if name == "reasoning_effort":
        return f"{name}={body[name]}"
    return name


def _limit(body: Json) -> int:
    return max(body.get(name, 0) for name in _LIMIT_FIELDS)


def _stated_limit(body: Json, complaint: str) -> int:
    """Read the longest reply that the server allows from its complaint. Return 0 if it names none."""
    numbers = map(int, _NUMBER.findall(complaint))
    return max((number for number in numbers if LEAST_REPLY_TOKENS <= number < _limit(body)), default=0)


def _cap_limit(limit: int, body: Json) -> Json:
    return body | {name: min(body[name], limit) for name in _LIMIT_FIELDS if name in body}


def _halve_limit(body: Json) -> Json:
    return _cap_limit(max(_limit(body) // 2, LEAST_REPLY_TOKENS), body)


HALVE_LIMIT = Change(_halve_limit, lasting=False)
"""Servers count the reply's limit into the context, so a prompt that is called too long may fit with a lower one."""


def _rename_limit(body: Json) -> Json:
    renamed = dict(body)
    if "max_tokens" in renamed:
        renamed["max_completion_tokens"] = renamed.pop("max_tokens")
    return renamed


def _drop_reasoning(body: Json) -> Json:
    messages = [{key: value for key, value in each.items() if key != "reasoning_content"} for each in body["messages"]]
    return body | {"messages": messages}


def _drop_strict(body: Json) -> Json:
    if "tools" not in body:
        return body
    functions = [{key: value for key, value in tool["function"].items() if key != "strict"} for tool in body["tools"]]
    return body | {"tools": [{"type": "function", "function": function} for function in functions]}


def _sign_calls(body: Json) -> Json:
    return body | {"messages": [_signed(message) for message in body["messages"]]}


def _signed(message: Json) -> Json:
    """Mark the first of a reply's calls, which is the one that Gemini signs."""
    if not message.get("tool_calls"):
        return message
    first, *rest = message["tool_calls"]
    return message | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | first, *rest]}
