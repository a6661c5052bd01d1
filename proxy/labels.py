"""Whose call each one was: the main agent's, a subagent's, a summary for compaction, or a side job such as a title."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from clawtree.core.records import Call, Label
from clawtree.proxy.call_tree import CallTree
from clawtree.proxy.chat import ApiError, ChatRequest

LABEL_HEADER = "x-clawtree-label"
_SUBAGENT_HEADERS = ("x-claude-code-agent-id", "x-parent-session-id", "x-openai-subagent")
# Claude Code asks for its summary under the main agent's own system prompt and tools. Only these words show it.
_SUMMARY_REQUEST = "CRITICAL: Respond with TEXT ONLY"
_QUOTED_CHARACTERS = 80


@dataclass(frozen=True)
class Caller:
    """What a request shows of who sent it."""

    system: int | None
    tools: frozenset[str]
    stated: Label | None


def identify(request: ChatRequest, headers: Mapping[str, str], first_call: bool) -> Caller:
    first = request.messages[0]
    last = next((message for message in reversed(request.messages) if message.role != "system"), first)
    compacting = '"request_kind":"compaction"' in headers.get("x-codex-turn-metadata", "").replace(" ", "")
    asks_for_summary = (
        "x-claude-code-session-id" in headers and last.role == "user" and _SUMMARY_REQUEST in last.content
    )
    stated: Any = headers.get(LABEL_HEADER)
    if stated is not None:
        if stated not in get_args(Label):
            raise ApiError("invalid", f"the header {LABEL_HEADER} must be one of: {', '.join(get_args(Label))}")
    elif compacting or (asks_for_summary and not first_call):
        stated = "summary"
    elif any(header in headers for header in _SUBAGENT_HEADERS):
        stated = "subagent"
    system = hash(first.content) if first.role == "system" else None
    return Caller(system, frozenset(tool.name for tool in request.tools), stated)


def label_call(index: int, tree: CallTree, callers: Mapping[int, Caller]) -> Label:
    """The main agent is the first caller with tools. In a rollout without tools, every call is taken for its."""
    caller = callers[index]
    main = next((callers[n] for n in sorted(callers) if callers[n].tools and not callers[n].stated), None)
    if caller.stated:
        return caller.stated
    if main is None or acts_as(caller, main):
        return "main"
    if caller.tools:
        return "subagent"
    return "summary" if index in tree.carried or _is_quoted_later(index, tree.calls) else "side"


def acts_as(caller: Caller, main: Caller) -> bool:
    return caller.tools == main.tools or (caller.system == main.system and bool(caller.system or caller.tools))


def _is_quoted_later(index: int, calls: Sequence[Call]) -> bool:
    reply = _squeezed(calls[index].messages[-1].content)
    middle = max((len(reply) - _QUOTED_CHARACTERS) // 2, 0)  # Harnesses trim and wrap the ends.
    piece = reply[middle : middle + _QUOTED_CHARACTERS]
    later = (message for call in calls[index + 1 :] for message in call.messages[:-1])
    return len(piece) >= _QUOTED_CHARACTERS // 4 and any(piece in _squeezed(message.content) for message in later)


def _squeezed(text: str) -> str:
    return "".join(text.split())
