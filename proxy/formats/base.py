"""What all reply formats share: setting the thinking and the calls apart from the answer.

A format reads escaped text, in which only a sampled control token is spelled plainly (see `control_tokens.py`).
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.arguments import write_object
from clawtree.proxy.rendering.control_tokens import unescape

Position = Literal["open", "closed", "free", "answer"]
"""Where a prompt leaves the model: inside its thinking, behind it, free to begin it, or inside its answer."""
Turn = dict[str, Any]
"""A message as chat templates take it."""
Arguments = dict[str, Any]

_SPACE = re.compile(r"\s*")


class Thought(NamedTuple):
    """A stretch of a reply that is no part of its answer. Bare markup has no `text`."""

    start: int
    end: int
    text: str


class FoundCall(NamedTuple):
    """A well-formed tool call, and its place in the reply's text."""

    start: int
    end: int
    name: str
    arguments: Arguments


class ReplyFormat:
    """The way in which one model family writes its thinking and its tool calls, and the parser for it.

    To add a format, subclass this, list it in `FORMATS`, and add its model to tests/support/families.py.
    """

    name: str
    tokens: tuple[str, ...] = ()
    """The control tokens that a tokenizer must have for this format."""
    stops: tuple[str, ...] = ()
    """The control tokens that end a reply, whatever the model's generation config lists."""
    triggers: tuple[str, ...] = ("<tool_call>",)
    """What a call can begin with."""
    closer = "</tool_call>"
    """A pattern for the end of one call."""
    key_open = ""
    """A pattern for what precedes an argument's name. Empty if the arguments are one object."""
    wrapper = ""
    """A pattern for the markup around all of a reply's calls."""
    thinking_open = "<think>"
    thinking_close = "</think>"
    thinking_gap = "\n\n"
    """What follows the thinking, where the template does not show it."""
    answer_open = ""
    parallel = True
    """Whether the template takes several calls in one turn."""
    text_beside_calls = True
    """Whether the template writes a turn's text before its calls."""
    results_need_calls = False
    """Whether the template loses or refuses a tool result that follows no call."""
    needs_listed_tools = True
    """Whether a template that does not list the tools is taken to know nothing of them."""

    def read(
        self, text: str, tools: Sequence[Tool], position: Position = "free", allowed: Collection[str] | None = None
    ) -> Message:
        """Parse a reply. A malformed call stays in the text, which every harness survives. Calls have no ids yet."""
        thoughts = self.thoughts(text, position)
        reasoning = "\n".join(filter(None, (thought.text.strip() for thought in thoughts)))
        answer = "\n".join(text[start:end] for start, end in answer_spans(text, thoughts))
        thought, trigger, rest = reasoning.partition(self.triggers[0])
        # A call inside the thinking counts if nothing else was said, since the agent would stop.
        if not answer and self._allowed_calls(trigger + rest, tools, allowed):
            reasoning = thought.strip()
            answer = trigger + rest
        calls = self._allowed_calls(answer, tools, allowed)
        if calls:
            answer = "".join(answer[start:end] for start, end in _gaps(calls, len(answer)))
            answer = re.sub(self.wrapper, "", answer) if self.wrapper else answer
            answer = answer.rstrip() if position == "answer" else answer.strip()
        tool_calls = [ToolCall("", call.name, write_object(call.arguments)) for call in calls]
        return Message("assistant", unescape(answer), unescape(reasoning), tool_calls)

    def thoughts(self, text: str, position: Position) -> list[Thought]:
        """Return the thinking that leads a reply, with the white space behind it."""
        start = skip_space(text, 0)
        if position != "answer" and text.startswith(self.thinking_open, start):
            start += len(self.thinking_open)
        elif position != "open":
            return []
        close = text.find(self.thinking_close, start)
        if close < 0:
            return [Thought(0, len(text), text[start:])]
        return [Thought(0, skip_space(text, close + len(self.thinking_close)), text[start:close])]

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        """Yield the well-formed calls of an answer, in order, with their names and arguments unescaped."""
        raise NotImplementedError

    def write(self, content: str, calls: Sequence[tuple[str, Arguments]]) -> str | None:
        """Return an answer with calls and its stop token, where the template cannot write them all.

        Return `None` if it can.
        """
        return None

    def adapt(self, turn: Turn) -> Turn:
        """Return an assistant's turn, with the fields that this format's templates read."""
        return turn

    def _allowed_calls(self, text: str, tools: Sequence[Tool], allowed: Collection[str] | None) -> list[FoundCall]:
        if not tools:
            return []
        return [call for call in self.calls(text, tools) if allowed is None or call.name in allowed]


def answer_spans(text: str, thoughts: Sequence[Thought]) -> list[tuple[int, int]]:
    """Return the start and end of each stretch of a reply that is not thinking."""
    return _gaps(thoughts, len(text))


def skip_space(text: str, start: int) -> int:
    """Return the index of the first character from `start` on that is not white space."""
    return _SPACE.match(text, start).end()  # type: ignore[union-attr]


def _gaps(spans: Sequence[Thought] | Sequence[FoundCall], length: int) -> list[tuple[int, int]]:
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), length]
    return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
