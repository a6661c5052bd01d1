"""Tool calls as text: the default format, for models whose template has none that Clawtree parses.

docs/models.md describes it. Its `<tool_call>` blocks are also the native format of Qwen2.5, Qwen3 and Hermes.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from clawtree.core.records.messages import Message, Tool
from clawtree.proxy.arguments import read_object
from clawtree.proxy.formats.base import FoundCall, Position
from clawtree.proxy.formats.json_calls import Hermes, hermes_call_at
from clawtree.proxy.rendering.control_tokens import unescape

_FENCE = re.compile(r"```(?:bash|sh|shell)[ \t]*\n(.*?)\n?```", re.DOTALL)
_OPENER = re.compile(r"<tool_call>|```(?:bash|sh)")
EXAMPLE_CALL = ("the tool's name", {"parameter": "value"})


def shell_tool(tools: Sequence[Tool]) -> tuple[str, str] | None:
    """Return the name and parameter of a tool that takes one shell command.

    A fenced block is short for a call to it.
    """
    for tool in tools:
        if tool.name.lower() not in ("bash", "shell"):
            continue
        required = tool.parameters.get("required")
        properties = tool.parameters.get("properties")
        if required == ["command"] and isinstance(properties, dict):
            command = properties.get("command")
            if isinstance(command, dict) and command.get("type") == "string":
                return tool.name, "command"
    return None


def describe_tools(tools: Sequence[Tool]) -> str:
    """Return the part of the system prompt that lists the tools and shows how to call them."""
    parts = []
    shell = shell_tool(tools)
    if shell:
        parts.append("To run a command, reply with it in a fenced block, like this:\n```bash\nls -l\n```")
    if not shell or len(tools) > 1:
        parts.append(list_tools(tools, write_call(*EXAMPLE_CALL)))
    return "\n\n".join(parts)


def list_tools(tools: Sequence[Tool], example: str) -> str:
    listed = "\n".join(json.dumps(vars(tool), ensure_ascii=False) for tool in tools)
    return f"You can call these tools:\n{listed}\n\nWrite each call like this:\n{example}"


def write_call(name: str, arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def write_fence(command: str) -> str:
    return f"```bash\n{command}\n```"


def with_fences(reply: Message, tools: Sequence[Tool]) -> Message:
    """Return a reply that only runs commands, in the short form that `describe_tools` asks for."""
    name, parameter = shell_tool(tools) or ("", "")
    arguments = [read_object(call.arguments) or {} for call in reply.tool_calls if call.name == name]
    commands = [each[parameter] for each in arguments if list(each) == [parameter]]
    if len(commands) < len(reply.tool_calls) or not all(
        isinstance(command, str) and "```" not in command for command in commands
    ):
        return reply
    return replace(reply, content="\n".join(filter(None, [reply.content, *map(write_fence, commands)])), tool_calls=[])


def write_result(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


class DefaultFormat(Hermes):
    """Hermes's calls, and a fenced block for a shell command."""

    name = "default"
    triggers = ("<tool_call>", "```bash", "```sh")

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[FoundCall]:
        shell = shell_tool(tools)
        at = 0
        while opener := _OPENER.search(text, at):
            at = opener.end()
            call = hermes_call_at(text, opener.start())
            if fence := _FENCE.match(text, opener.start()):
                at = fence.end()
                if shell and fence[1].strip():
                    call = FoundCall(fence.start(), at, shell[0], {shell[1]: unescape(fence[1])})
            if call:
                at = call.end
                yield call


def parse_reply(text: str, tools: Sequence[Tool], *, fences: bool) -> Message:
    """Parse a reply that is known only as text, from a chat file or an endpoint. Its calls have no ids yet.

    A `</think>` that starts a line and has no `<think>` before it closes thinking that the prompt had opened.
    """
    thought, closed, _ = text.partition("\n</think>")
    position: Position = "open" if closed and "<think>" not in thought else "free"
    return (DefaultFormat() if fences else Hermes()).read(text, tools, position)
