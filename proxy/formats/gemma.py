"""Gemma 4's format: a thought channel, and arguments whose strings stand between control tokens."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from clawtree.core.records.messages import Tool
from clawtree.proxy.arguments import read_object
from clawtree.proxy.formats.base import Arguments, FoundCall, ReplyFormat
from clawtree.proxy.rendering.control_tokens import unescape

_QUOTE = '<|"|>'
_CALL = re.compile(r"<\|tool_call>call:([^{<\n]+)(\{(?:(?!<\|tool_call>).)*?\})\s*<tool_call\|>", re.DOTALL)
_BARE_KEY = re.compile(r"(?<=[{,])([^{}\[\],:]+):")
_PYTHON_NULL = re.compile(r"(?<=[:,\[])None(?=[,\]}])")


class Gemma4(ReplyFormat):
    """Gemma 4's format: `<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:3}<tool_call|>`"""

    name = "gemma-4"
    tokens = ("<|tool_call>", "<tool_call|>", "<|tool_response>", _QUOTE)
    stops = ("<turn|>", "<|tool_response>")
    triggers = ("<|tool_call>",)
    closer = r"<tool_call\|>"
    thinking_open = "<|channel>thought"
    thinking_close = "<channel|>"
    thinking_gap = ""
    text_beside_calls = False
    results_need_calls = True

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        """Yield the calls. Plain JSON arguments are read too, since a grammar holds the model to those."""
        for match in _CALL.finditer(text):
            arguments = None if _QUOTE in match[2] else read_object(unescape(match[2]))
            if arguments is None:
                arguments = read_object(_as_json(match[2]))
            if arguments is not None:
                yield FoundCall(match.start(), match.end(), unescape(match[1]), arguments)

    def write(self, content: str, calls: Sequence[tuple[str, Arguments]]) -> str:
        written = "".join(f"<|tool_call>call:{name}{_written(arguments)}<tool_call|>" for name, arguments in calls)
        return f"{content}{written}<|tool_response>"


def _as_json(arguments: str) -> str:
    pieces = []
    for index, piece in enumerate(map(unescape, arguments.split(_QUOTE))):
        if index % 2:
            pieces.append(json.dumps(piece))
        else:
            pieces.append(_BARE_KEY.sub(_quoted_key, _PYTHON_NULL.sub("null", piece)))
    return "".join(pieces)


def _quoted_key(match: re.Match[str]) -> str:
    key = match[1].strip().strip('"')
    return f"{json.dumps(key)}:"


def _written(value: Any) -> str:
    if isinstance(value, str):
        return f"{_QUOTE}{value}{_QUOTE}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(value[key])}" for key in sorted(value, key=str.lower)) + "}"
    return json.dumps(value)
