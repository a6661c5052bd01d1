"""Tool calls as text: the default format, for models whose template has none that Clawtree parses.

docs/proxy.md describes it. Its `<tool_call>` blocks are also the native format of Qwen2.5, Qwen3 and Hermes.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import orjson

from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.proxy.arguments import read_call, read_object

_CALL = re.compile(r"<tool_call>\s*(\{.*?\})\s*</tool_call>", re.DOTALL)
_FENCE = re.compile(r"```(?:bash|sh|shell)[ \t]*\n(.*?)\n?```", re.DOTALL)
_THINKING = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)


def shell_tool(tools: Sequence[Tool]) -> tuple[str, str] | None:
    """The name and parameter of a tool that takes one shell command. A fenced block is short for a call to it."""
    for tool in tools:
        required, properties = tool.parameters.get("required"), tool.parameters.get("properties")
        if tool.name.lower() in ("bash", "shell") and required == ["command"] and isinstance(properties, dict):
            command = properties.get("command")
            if isinstance(command, dict) and command.get("type") == "string":
                return tool.name, "command"
    return None


def describe_tools(tools: Sequence[Tool]) -> str:
    parts = []
    shell = shell_tool(tools)
    if shell:
        parts.append("To run a command, reply with it in a fenced block, like this:\n```bash\nls -l\n```")
    if not shell or len(tools) > 1:
        listed = "\n".join(json.dumps(vars(tool), ensure_ascii=False) for tool in tools)
        parts.append(
            f"You can call these tools:\n{listed}\n\nWrite each call like this:\n"
            '<tool_call>\n{"name": "the tool\'s name", "arguments": {"parameter": "value"}}\n</tool_call>'
        )
    return "\n\n".join(parts)


def write_call(name: str, arguments: Any) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def write_fence(command: str) -> str:
    return f"```bash\n{command}\n```"


def with_fences(reply: Message, tools: Sequence[Tool]) -> Message:
    """A reply that only runs commands, in the short form that `describe_tools` asks for."""
    name, parameter = shell_tool(tools) or ("", "")
    arguments = [read_object(call.arguments) or {} for call in reply.tool_calls if call.name == name]
    commands = [each[parameter] for each in arguments if list(each) == [parameter]]
    if len(commands) < len(reply.tool_calls) or not all(isinstance(c, str) and "```" not in c for c in commands):
        return reply
    return Message("assistant", "\n".join(filter(None, [reply.content, *map(write_fence, commands)])))


def write_result(content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


def parse_reply(text: str, tools: Sequence[Tool], *, fences: bool) -> Message:
    """A malformed call stays in the text, which every harness survives. The calls have no ids yet."""
    message = Message("assistant")
    if thinking := _THINKING.match(text):
        message.reasoning, text = thinking[1].strip(), text[thinking.end() :].lstrip()
        if tools and not text and (call := _CALL.search(message.reasoning)):
            # The agent would stop, having said nothing.
            message.reasoning, text = message.reasoning[: call.start()].strip(), message.reasoning[call.start() :]
    shell = shell_tool(tools) if fences else None

    def take(match: re.Match[str]) -> str:
        call = read_call(match[1]) if match[1] is not None else None
        if shell and match[1] is None and match[2].strip():
            call = shell[0], {shell[1]: match[2]}
        if call is None:
            return match[0]
        message.tool_calls.append(ToolCall("", call[0], orjson.dumps(call[1]).decode()))
        return ""

    if tools:
        text = re.sub(f"{_CALL.pattern}|{_FENCE.pattern}", take, text, flags=re.DOTALL)
    message.content = text.strip() if message.tool_calls else text
    return message
