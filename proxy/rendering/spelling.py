"""Reading a model's call syntax off calls that its renderer writes."""

import json
import re
from collections.abc import Callable

from clawtree.core.records.messages import Message, ToolCall
from clawtree.proxy.formats.base import ReplyFormat
from clawtree.proxy.formats.reply_syntax import CallSyntax
from clawtree.proxy.rendering.control_tokens import ControlTokens

_NAME = "N7n7n7"
_ARGUMENTS = {"K7a": "V7a", "K7b": "V7b"}
_CALL = ToolCall("call00000", _NAME, json.dumps(_ARGUMENTS))


def call_syntax(format: ReplyFormat, write: Callable[[Message], str], control: ControlTokens) -> CallSyntax:
    """Have `write` spell a probe call, and cut that text at the probe's name, keys and values.

    `write` gives the text of an answer, with its stop token.
    """
    first, call = write(Message("assistant", tool_calls=[_CALL])).split(_NAME)
    key_open = ""
    key_close = ""
    value_close = ""
    if format.key_open:
        before_key, key_close, between, _, tail = re.split("K7a|V7a|K7b|V7b", call)
        middle, key_open = _cut(before_key, format.key_open)
        value_close = between.removesuffix(key_open)
        # The last value may be followed by less white space than the others.
        if not tail.startswith(value_close):
            value_close = value_close.rstrip()
        tail = tail.removeprefix(value_close)
    else:
        middle = call[: call.index("{")]
        tail = call.partition("V7b")[2].partition("}")[2]
    close = tail[: _find(format.closer, tail).end()]
    further = None
    if format.parallel:
        between = write(Message("assistant", tool_calls=[_CALL, _CALL])).split(_NAME)[1].partition("V7b")[2]
        further = control.split(between.partition(close)[2])
    triggers = [control.split(trigger)[-1] for trigger in format.triggers]
    return CallSyntax(
        first=control.split(first),
        middle=control.split(middle),
        close=control.split(close),
        further=further,
        end=control.split(tail.removeprefix(close)),
        triggers=tuple(triggers),
        arguments="tagged" if format.key_open else "json",
        key_open=control.split(key_open),
        key_close=control.split(key_close),
        value_close=control.split(value_close),
    )


def _cut(text: str, pattern: str) -> tuple[str, str]:
    at = _find(pattern, text).start()
    return text[:at], text[at:]


def _find(pattern: str, text: str) -> re.Match[str]:
    match = re.search(pattern, text)
    assert match, f"{text!r} lacks {pattern}, though its format has read such a call"
    return match
