"""gpt-oss's harmony format: a reply is a row of messages, each with a channel and perhaps a recipient."""

import json
import re
from collections.abc import Iterator, Sequence

from clawtree.core.records.messages import Tool
from clawtree.proxy.formats.base import Arguments, FoundCall, Position, ReplyFormat, Thought, Turn, skip_space
from clawtree.proxy.formats.json_calls import object_at
from clawtree.proxy.rendering.control_tokens import unescape

_NEXT = "<|end|><|start|>assistant"
_SEPARATOR = re.compile(r"<\|end\|>(?:<\|start\|>(?:assistant)?)?|<\|start\|>(?:assistant)?")
_HEADER = re.compile(r"(?: ?to=[^\s<]++\s*+)?<\|channel\|>[^<\n]*+(?:<\|constrain\|>[^<\n]*+)?")
_MESSAGE = "<|message|>"
_RECIPIENT = re.compile(r"to=(?:functions\.)?([^\s<]+)")


class Harmony(ReplyFormat):
    """gpt-oss's format:

    `<|channel|>analysis<|message|>THOUGHT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER<|return|>`

    A call is a message `to=functions.NAME`, which may stand before the channel or behind it.
    """

    name = "harmony"
    tokens = ("<|start|>", "<|channel|>", _MESSAGE, "<|end|>", "<|call|>", "<|return|>")
    stops = ("<|call|>", "<|return|>")
    triggers = (" to=",)
    closer = ""
    thinking_open = f"<|channel|>analysis{_MESSAGE}"
    thinking_close = _NEXT
    answer_open = f"<|channel|>final{_MESSAGE}"
    parallel = False
    results_need_calls = True

    def thoughts(self, text: str, position: Position) -> list[Thought]:
        """Return the analysis channel, and the markup of every other message but a call."""
        separators = list(_SEPARATOR.finditer(text))
        thoughts = [Thought(each.start(), each.end(), "") for each in separators]
        starts = [0, *(each.end() for each in separators)]
        ends = [*(each.start() for each in separators), len(text)]
        for start, end in zip(starts, ends, strict=True):
            header = _HEADER.match(text, start, end)
            if position == "open" and start == 0:
                thoughts.append(Thought(start, end, text[:end]))
                continue
            if not header or _RECIPIENT.search(header[0]):
                continue
            body = header.end()
            if text.startswith(_MESSAGE, body):
                body += len(_MESSAGE)
            elif body < end:
                continue
            if header[0].startswith("<|channel|>analysis"):
                thoughts.append(Thought(start, end, text[body:end]))
            else:
                thoughts.append(Thought(start, body, ""))
        return sorted(thoughts)

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        at = 0
        while header := _HEADER.search(text, at):
            at = header.end()
            recipient = _RECIPIENT.search(header[0])
            if not recipient or not text.startswith(_MESSAGE, at):
                continue
            if found := object_at(text, skip_space(text, at + len(_MESSAGE))):
                arguments, at = found
                yield FoundCall(header.start(), at, unescape(recipient[1]), arguments)

    def write(self, content: str, calls: Sequence[tuple[str, Arguments]]) -> str:
        """Write the first call alone. The model stops there, so a reply with several does not read back."""
        name, arguments = calls[0]
        preamble = f"<|channel|>commentary{_MESSAGE}{content}{_NEXT}" if content else ""
        written = json.dumps(arguments, ensure_ascii=False)
        return f"{preamble} to=functions.{name}<|channel|>commentary json{_MESSAGE}{written}<|call|>"

    def adapt(self, turn: Turn) -> Turn:
        """Move the reasoning. The template reads `thinking`, and refuses it beside both text and a call."""
        if reasoning := turn.pop("reasoning_content", ""):
            if turn["content"] and "tool_calls" in turn:
                turn["content"] = f"{reasoning}\n\n{turn['content']}"
            else:
                turn["thinking"] = reasoning
        return turn
