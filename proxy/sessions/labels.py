"""Whose call each one was: the main agent's, a subagent's, a summary for compaction, or a side job such as a title.

- `main`: the first caller that has tools or whose conversation goes on, and any with its system prompt or its tools.
- `subagent`: a subagent header of Claude Code, Codex or opencode, or both another system prompt and other tools.
- `summary`: marked as compaction by Claude Code or Codex, or a reply without tools that another history quotes.
- `side`: any other call without tools.

A label in the header `x-clawtree-label` overrides these rules. If no caller has tools, every call that neither a
header nor its harness marks is `main`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from clawtree.core.records.rollout import Call, Label
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.sessions.call_tree import CallTree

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
    by_words: bool = False
    """Whether `stated` was read from a message's text, and not from a header."""


def identify(request: ChatRequest, headers: Mapping[str, str], first_call: bool) -> Caller:
    """Read from a request and its headers who sent it. The label is settled when the rollout ends."""
    first = request.messages[0]
    last = next((message for message in reversed(request.messages) if message.role != "system"), first)
    compacting = '"request_kind":"compaction"' in headers.get("x-codex-turn-metadata", "").replace(" ", "")
    asks_for_summary = (
        "x-claude-code-session-id" in headers and last.role == "user" and _SUMMARY_REQUEST in last.content
    )
    stated: Any = headers.get(LABEL_HEADER)
    by_words = False
    if stated is not None:
        if stated not in get_args(Label):
            raise ApiError("invalid", f"the header {LABEL_HEADER} must be one of: {', '.join(get_args(Label))}")
    elif compacting or (asks_for_summary and not first_call):
        stated = "summary"
        by_words = not compacting
    elif any(header in headers for header in _SUBAGENT_HEADERS):
        stated = "subagent"
    system = hash(first.content) if first.role == "system" else None
    return Caller(system, frozenset(tool.name for tool in request.tools), stated, by_words)


def label_calls(tree: CallTree, callers: Mapping[int, Caller]) -> dict[int, Label]:
    """Return the label of each delivered call, by its index."""
    main = main_agent(tree, callers)
    return {index: label_of(index, tree, caller, main) for index, caller in callers.items()}


def main_agent(tree: CallTree, callers: Mapping[int, Caller]) -> Caller | None:
    """Return the first caller that has tools, or whose conversation goes on.

    Without any tools, every call is the agent's.
    """
    unstated = [index for index in sorted(callers) if not callers[index].stated]
    if not any(callers[index].tools for index in unstated):
        return None
    continued = {tree.continues[index] for index in unstated if not callers[index].tools}
    return next(callers[index] for index in unstated if callers[index].tools or index in continued)


def label_of(index: int, tree: CallTree, caller: Caller, main: Caller | None) -> Label:
    """Return one call's label, given the main agent."""
    # The words that ask for a summary can also stand in a file. A reply that calls a tool is no summary.
    acts = caller.by_words and bool(tree.calls[index].messages[-1].tool_calls)
    if caller.stated and not acts:
        return caller.stated
    if main is None or acts_as(caller, main):
        return "main"
    if caller.tools:
        return "subagent"
    return "summary" if index in tree.echoed_in_branch or _is_quoted_later(index, tree.calls) else "side"


def acts_as(caller: Caller, main: Caller) -> bool:
    """Return whether a caller has the main agent's tools or its system prompt."""
    return caller.tools == main.tools or (caller.system == main.system and bool(caller.system or caller.tools))


def _is_quoted_later(index: int, calls: Sequence[Call]) -> bool:
    """Return whether a later request quotes this call's reply, as it would a summary."""
    reply = _without_spaces(calls[index].messages[-1].content)
    middle = max((len(reply) - _QUOTED_CHARACTERS) // 2, 0)  # Harnesses trim and wrap the ends.
    piece = reply[middle : middle + _QUOTED_CHARACTERS]
    later = (message for call in calls[index + 1 :] for message in call.messages[:-1])
    return len(piece) >= _QUOTED_CHARACTERS // 4 and any(piece in _without_spaces(message.content) for message in later)


def _without_spaces(text: str) -> str:
    return "".join(text.split())
