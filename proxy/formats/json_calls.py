"""Formats whose calls are JSON: Hermes's (Qwen2.5 and Qwen3), Llama 3's and DeepSeek-V3's."""

# ruff: noqa: RUF001  # DeepSeek's tokens have fullwidth bars.

import json
import re
from collections.abc import Iterator, Sequence

from clawtree.core.records.messages import Tool
from clawtree.proxy.arguments import as_call, read_object
from clawtree.proxy.formats.base import Arguments, FoundCall, ReplyFormat, Turn, skip_space
from clawtree.proxy.rendering.control_tokens import unescape

_DECODER = json.JSONDecoder()
_HERMES_OPEN = re.compile(r"<tool_call>\s*(?=\{)")
_HERMES_CLOSE = re.compile(r"\s*</tool_call>")
_LLAMA_TAG = "<|python_tag|>"
_LLAMA_SEPARATOR = re.compile(r"\s*;?\s*")
_DEEPSEEK_OPEN = re.compile(
    r"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>([^\n<]+)\n```json|([^\n<]+)<｜tool▁sep｜>)\s*(?=\{)"
)
_DEEPSEEK_CLOSE = re.compile(r"\s*(?:```)?<｜tool▁call▁end｜>")


def object_at(text: str, start: int) -> tuple[Arguments, int] | None:
    """Return the JSON object that begins at `start` of escaped text, and its end.

    A tag within its strings ends nothing.
    """
    try:
        _, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    value = read_object(unescape(text[start:end]))
    return None if value is None else (value, end)


class Hermes(ReplyFormat):
    """The format of Hermes, Qwen2.5 and Qwen3: `<tool_call>{"name": NAME, "arguments": {...}}</tool_call>`"""

    name = "hermes"

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        at = 0
        while opener := _HERMES_OPEN.search(text, at):
            at = opener.end()
            if call := hermes_call_at(text, opener.start()):
                at = call.end
                yield call


def hermes_call_at(text: str, start: int) -> FoundCall | None:
    opener = _HERMES_OPEN.match(text, start)
    if not opener or not (found := object_at(text, opener.end())):
        return None
    value, end = found
    closer = _HERMES_CLOSE.match(text, end)
    call = as_call(value)
    return FoundCall(start, closer.end(), *call) if closer and call else None


class Llama(ReplyFormat):
    """Llama 3's format: `{"name": NAME, "parameters": {...}}` as the whole answer, or behind `<|python_tag|>`."""

    name = "llama-3"
    tokens = (_LLAMA_TAG, "<|eot_id|>", "<|eom_id|>")
    stops = ("<|eot_id|>", "<|eom_id|>")
    triggers = (_LLAMA_TAG, '{"name"')
    closer = r"\}"
    parallel = False
    text_beside_calls = False

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        """Yield the calls.

        Without the tag, JSON is an answer unless it names a tool that was offered, and gives its parameters.
        """
        tagged = _LLAMA_TAG in text
        start = 0
        at = 0
        if tagged:
            start = text.index(_LLAMA_TAG)
            at = start + len(_LLAMA_TAG)
        at = skip_space(text, at)
        names = {tool.name for tool in tools}
        while (found := object_at(text, at)) and (call := as_call(found[0])):
            value, end = found
            if not tagged and not (call[0] in names and value.keys() & {"parameters", "arguments"}):
                return
            at = _LLAMA_SEPARATOR.match(text, end).end()  # type: ignore[union-attr]
            yield FoundCall(start, at, *call)
            start = at

    def write(self, content: str, calls: Sequence[tuple[str, Arguments]]) -> str:
        written = "; ".join(json.dumps({"name": name, "parameters": each}, ensure_ascii=False) for name, each in calls)
        return f"{content}{_LLAMA_TAG}{written}<|eom_id|>" if content else f"{written}<|eot_id|>"


class DeepSeek(ReplyFormat):
    """A name and a JSON object between control tokens. V3 and R1 fence the object, and V3.1 does not."""

    name = "deepseek-v3"
    tokens = ("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>")
    triggers = ("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>")
    closer = "<｜tool▁call▁end｜>"
    wrapper = "<｜tool▁calls▁(?:begin|end)｜>"
    needs_listed_tools = False

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        at = 0
        while opener := _DEEPSEEK_OPEN.search(text, at):
            at = opener.end()
            found = object_at(text, at)
            if found and (closer := _DEEPSEEK_CLOSE.match(text, found[1])):
                at = closer.end()
                yield FoundCall(opener.start(), at, unescape(opener[1] or opener[2]), found[0])

    def adapt(self, turn: Turn) -> Turn:
        """Write the arguments as text, since the templates take nothing else."""
        for call in turn.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return turn
