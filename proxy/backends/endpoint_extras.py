"""The fields of an endpoint's replies that it wants back, and that no harness is sure to echo.

Gemini signs a tool call in `extra_content`. OpenRouter carries signatures in `reasoning_details`. DeepSeek and Kimi
want the `reasoning_content` of a reply that called a tool.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from clawtree.core.chat.completion import Choice, Json
from clawtree.core.records.messages import Message
from clawtree.proxy.sessions.call_tree import CallTree

_MESSAGE_FIELDS = ("extra_content", "reasoning_details", "reasoning_content", "thinking_blocks")
_STANDARD_CALL_FIELDS = ("id", "type", "function", "index")


@dataclass(frozen=True)
class _Kept:
    call: int
    message_fields: Json
    tool_call_fields: list[Json]


class ProviderFields:
    """The extra fields of one conversation's replies with tool calls."""

    def __init__(self) -> None:
        self._kept: list[_Kept] = []

    def keep(self, call: int, choice: Choice) -> None:
        """Remember the extra fields of a call's reply."""
        if not choice.tool_calls:
            return
        message_fields = {name: choice.message[name] for name in _MESSAGE_FIELDS if choice.message.get(name)}
        tool_call_fields = [
            {name: value for name, value in fields.items() if value and name not in _STANDARD_CALL_FIELDS}
            for fields in choice.message["tool_calls"]
        ]
        if message_fields or any(tool_call_fields):
            self._kept.append(_Kept(call, message_fields, tool_call_fields))

    def restore(self, tree: CallTree, messages: Sequence[Message], encoded: Sequence[Json]) -> None:
        """Put the extra fields back into `encoded`, which are `messages` as the endpoint will get them."""
        start = 0
        for message, fields in zip(messages, encoded, strict=True):
            if not message.tool_calls:
                continue
            # Replies mostly come back in their order, so the search begins after the last one found.
            places = [*range(start, len(self._kept)), *range(start)]
            place = next((place for place in places if tree.may_echo(message, self._kept[place].call)), None)
            if place is None:
                continue
            start = place + 1
            fields.update(self._kept[place].message_fields)
            for tool_call, extra in zip(fields["tool_calls"], self._kept[place].tool_call_fields, strict=False):
                tool_call.update(extra)
