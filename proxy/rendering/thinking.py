"""How a model thinks, found by rendering probes with its template: the switch, and the text around a thought."""

from dataclasses import dataclass, replace

from clawtree.core.records.messages import Message, ToolCall
from clawtree.proxy.formats.base import Position
from clawtree.proxy.rendering.encoding.patterns import shared_length
from clawtree.proxy.rendering.templates import Template
from clawtree.proxy.rendering.turns import TurnWriter

QUESTION = Message("user", "Q7q7q7")
ANSWER = Message("assistant", "A7a7a7")
_THOUGHT = "T7t7t7"
_CALL = Message("assistant", tool_calls=[ToolCall("call00000", "probe", "{}")])
_RESULT = Message("tool", "R7r7r7", tool_call_id="call00000")


@dataclass(frozen=True)
class ReplyStart:
    """The start of a reply, for one choice of thinking and one kind of last message."""

    position: Position
    before_thought: str
    after_thought: str
    without_thought: str
    """What the model writes before its answer when it has nothing to think."""
    suffix: str = ""
    """What the proxy adds to the template's prompt: an empty thought, for a model that has no switch."""


class Thinking:
    """Whether one model can think, whether that can be switched, and how each of its replies starts.

    A model that always thinks is stopped from it by an empty thought at the end of the prompt.
    """

    def __init__(self, template: Template, turns: TurnWriter) -> None:
        self._template = template
        self._turns = turns
        self._format = turns.format
        default, on, off = (self._render([QUESTION], switch, True) for switch in (None, True, False))
        self.switchable = on != off
        self.in_preamble = on.partition(QUESTION.content)[0] != off.partition(QUESTION.content)[0]
        """Whether the switch changes the top of the prompt, so that a conversation cannot go on across it."""
        self.possible = self.switchable or self._position(default) == "open" or self._keeps_thoughts_apart()
        self.default = default != off if self.switchable else self.possible
        self._before, self._after = self._around_thought()
        self._starts = {}
        loop = [QUESTION, _CALL, _RESULT] if turns.native_tools else [QUESTION]
        for thinking in (True, False):
            self._starts[thinking, False] = self._start([QUESTION], thinking)
            self._starts[thinking, True] = self._start(loop, thinking)

    def mode(self, asked: bool | None) -> bool:
        """Return whether the model thinks.

        One that cannot do so answers without, since harnesses ask every model to.
        """
        return self.default if asked is None else asked and self.possible

    def switch(self, asked: bool | None) -> bool | None:
        """Return what the template is told."""
        return self.mode(asked) if self.switchable and self.mode(asked) != self.default else None

    def start(self, asked: bool | None, after_result: bool) -> ReplyStart:
        return self._starts[self.mode(asked), after_result]

    def _render(self, messages: list[Message], switch: bool | None, generation: bool) -> str:
        return self._template(self._turns.write(messages), None, switch, generation)

    def _position(self, prompt: str) -> Position:
        if prompt.rstrip().endswith(self._format.thinking_open):
            return "open"
        return "closed" if prompt.rstrip().endswith(self._format.thinking_close) else "free"

    def _keeps_thoughts_apart(self) -> bool:
        """Return whether a template with no switch, which opens no thought, is yet that of a model which thinks.

        gpt-oss's has a channel for it. DeepSeek-R1-0528's cuts it out of earlier replies, and never writes it.
        """
        if self._format.answer_open:
            return True
        inline = {"role": "assistant", "content": f"{_THOUGHT}</think>{ANSWER.content}"}
        history = self._template([*self._turns.write([QUESTION]), inline], generation=False)
        return _THOUGHT not in history and ANSWER.content in history

    def _around_thought(self) -> tuple[str, str]:
        """Return the text before a thought and behind it, as the template writes them or else as is usual."""
        format = self._format
        if format.answer_open:
            return format.thinking_open, format.thinking_close
        text = self._render([QUESTION, replace(ANSWER, reasoning=_THOUGHT)], self.switch(True), False)
        before, _, rest = text.partition(_THOUGHT)
        after = rest.partition(ANSWER.content)[0]
        if format.thinking_close not in after or format.thinking_open not in before:
            return f"{format.thinking_open}\n", f"\n{format.thinking_close}{format.thinking_gap}"
        prompt = self._render([QUESTION], self.switch(True), True)
        start = min(shared_length(prompt, before), before.rindex(format.thinking_open))
        return before[start:], after

    def _start(self, messages: list[Message], thinking: bool) -> ReplyStart:
        """Find how a reply to these messages starts, by comparing their prompt with the same turn once answered."""
        switch = self.switch(thinking)
        prompt = self._render(messages, switch, True).rpartition(messages[-1].content)[2]
        answered = self._render([*messages, ANSWER], switch, False).rpartition(messages[-1].content)[2]
        lead = answered.partition(ANSWER.content)[0]
        gap = lead[len(prompt) :]
        space = gap if lead.startswith(prompt) and gap.isspace() else ""
        position = self._position(prompt)
        if position == "closed" and not self._format.answer_open:
            return ReplyStart("closed", before_thought="", after_thought="", without_thought=space)
        before = self._before
        if position == "open":
            opened = prompt.rpartition(self._format.thinking_open)[2]
            before = before.partition(self._format.thinking_open)[2].removeprefix(opened)
        empty = before + self._after
        if not thinking and self.possible and (position == "open" or not self.switchable):
            return ReplyStart("closed", before_thought="", after_thought="", without_thought="", suffix=empty)
        if position == "open":
            return ReplyStart("open", before, self._after, empty)
        return ReplyStart("free", before, self._after, empty if self.possible and lead.endswith(empty) else space)
