"""Formats with each argument between tags: those of Qwen3.5 and Qwen3-Coder, GLM, and DeepSeek-V4."""

# ruff: noqa: RUF001  # DeepSeek's tokens have fullwidth bars.

import re
from collections.abc import Iterator, Sequence
from typing import Any

from clawtree.core.records.messages import Tool
from clawtree.proxy.formats.base import Arguments, FoundCall, ReplyFormat
from clawtree.proxy.formats.typed_values import allowed_types, typed_value
from clawtree.proxy.rendering.control_tokens import unescape


class _Tagged(ReplyFormat):
    """A format with each argument between tags.

    A value ends only at a closing tag that the next argument, or the end of the call, follows. So a file's text may
    hold that tag. A call that gives one argument twice is malformed.
    """

    opener: str
    """A pattern for the start of a call, with the group `name`."""
    argument: str
    """A pattern for an argument behind `key_open`, with the groups `key` and `value`."""

    def __init__(self) -> None:
        self._opener = re.compile(self.opener)
        self._closer = re.compile(rf"\s*{self.closer}")
        following = rf"(?=\s*(?:{self.key_open}|{self.closer}))"
        self._argument = re.compile(rf"\s*{self.key_open}{self.argument}{following}", re.DOTALL)

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        schemas = {tool.name: tool.parameters for tool in tools}
        openers = list(self._opener.finditer(text))
        for opener, limit in zip(openers, [*(each.start() for each in openers[1:]), len(text)], strict=False):
            name = unescape(opener["name"]).strip()
            arguments: Arguments = {}
            at = opener.end()
            while (argument := self._argument.match(text, at, limit)) and _key(argument) not in arguments:
                arguments[_key(argument)] = self._value(argument, allowed_types(schemas.get(name), _key(argument)))
                at = argument.end()
            if name and (closer := self._closer.match(text, at, limit)):
                yield FoundCall(opener.start(), closer.end(), name, arguments)

    def _value(self, argument: re.Match[str], types: set[str]) -> Any:
        return typed_value(unescape(argument["value"]), types)


def _key(argument: re.Match[str]) -> str:
    return unescape(argument["key"])


class QwenXml(_Tagged):
    """Qwen3.5's format: `<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`"""

    name = "qwen-xml"
    opener = r"<tool_call>\s*<function=(?P<name>[^<>\n]+)>"
    key_open = "<parameter="
    argument = r"(?P<key>[^<>\n]+)>\n?(?P<value>.*?)\n?</parameter>"
    closer = r"</function>\s*</tool_call>"


class Glm(_Tagged):
    """GLM's format: `<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`"""

    name = "glm"
    stops = ("<|user|>", "<|observation|>")
    opener = r"<tool_call>\s*+(?P<name>[^<>{}\n]++)(?=\s*(?:<arg_key>|</tool_call>))"
    key_open = "<arg_key>"
    argument = r"(?P<key>[^<>\n]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"


class Dsml(_Tagged):
    """DeepSeek's markup, in which each argument says whether it is a string."""

    name = "dsml"
    tokens = ("｜DSML｜",)
    triggers = ("<｜DSML｜",)
    opener = r'<｜DSML｜ ?invoke name="(?P<name>[^"\n]+)">'
    key_open = '<｜DSML｜ ?parameter name="'
    argument = r'(?P<key>[^"\n]+)" string="(?P<string>true|false)">(?P<value>.*?)</｜DSML｜ ?parameter>'
    closer = "</｜DSML｜ ?invoke>"
    wrapper = r"</?｜DSML｜ ?\w*calls>"

    def _value(self, argument: re.Match[str], types: set[str]) -> Any:
        if argument["string"] == "false":
            return super()._value(argument, set())
        return super()._value(argument, {"string"} if not types or "string" in types else types)
