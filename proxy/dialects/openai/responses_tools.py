"""The tools of OpenAI Responses, which all reach the model as plain functions, and the items that call them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import orjson

from clawtree.core.records.messages import Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.dialects.client_tools import OPENAI_TOOLS
from clawtree.proxy.dialects.fields import Json, entries, optional, required, shallow, tool_from
from clawtree.proxy.dialects.openai import custom_tools

# For the calls whose arguments are an object, the field that holds it.
_ARGUMENT_FIELDS = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
CALL_TYPES = ("function_call", "custom_tool_call", *_ARGUMENT_FIELDS)


def flat_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def searches_at_client(entry: Json) -> bool:
    return entry.get("type") == "tool_search" and entry.get("execution") == "client"


def decode_tools(declared: Sequence[Json], deferred: bool = True, namespace: str = "") -> Iterator[tuple[Tool, Json]]:
    """Yield the tools, each with the fields that a call to it has on the wire.

    `deferred` includes the deferred ones.
    """
    for entry in declared:
        kind = optional(entry, "type", "function")
        if entry.get("defer_loading") and not deferred:
            continue
        if kind == "namespace" and not namespace:
            members = list(decode_tools(entries(entry, "tools", dict), deferred, required(entry, "name", str)))
            if members and (about := optional(entry, "description", "")):
                first = members[0][0]
                first.description = f"{about}\n\n{first.description}"
            yield from members
        elif kind in ("function", "custom"):
            if kind == "custom":
                tool = custom_tools.as_function(entry)
                wire = {"type": "custom_tool_call", "name": tool.name}
            else:
                tool = tool_from(entry, "parameters")
                wire = {"type": "function_call", "name": tool.name}
            if namespace:
                wire["namespace"] = namespace
                tool.name = flat_name(namespace, tool.name)
            yield tool, wire
        elif kind in OPENAI_TOOLS:
            yield _with_skills(OPENAI_TOOLS[kind], optional(entry, "environment", {})), {"type": f"{kind}_call"}
        elif searches_at_client(entry):
            yield tool_from(entry | {"name": kind}, "parameters"), {"type": "tool_search_call", "execution": "client"}


def _with_skills(tool: Tool, environment: Json) -> Tool:
    lines = [tool.description]
    for skill in entries(environment, "skills", dict):
        name, path, about = (required(skill, key, str) for key in ("name", "path", "description"))
        lines.append(f"The skill {name} is at {path}: {about}")
    return replace(tool, description="\n".join(lines))


def decode_call(item: Json) -> ToolCall:
    kind = item["type"]
    call_id = required(item, "call_id", str)
    if kind in _ARGUMENT_FIELDS:
        arguments = shallow(item, _ARGUMENT_FIELDS[kind])
        given = {key: value for key, value in arguments.items() if value is not None}
        return ToolCall(call_id, kind.removesuffix("_call"), orjson.dumps(given).decode())
    name = flat_name(optional(item, "namespace", ""), required(item, "name", str))
    if kind == "custom_tool_call":
        return ToolCall(call_id, name, custom_tools.arguments(item))
    return ToolCall(call_id, name, optional(item, "arguments", "{}"))


def encode_call(call: ToolCall, wire: Json | None) -> Json:
    """Return the fields of a call's item.

    A call that does not fit a built-in tool's item goes out as a function call.
    """
    as_function = {"type": "function_call", "name": call.name, "call_id": call.id, "arguments": call.arguments}
    if wire is None or wire["type"] == "function_call":
        return as_function | (wire or {})
    kind = wire["type"]
    if kind == "custom_tool_call":
        return {**wire, "call_id": call.id, "input": custom_tools.input_of(call.arguments)}
    arguments = arguments_of(call.arguments)
    if not _fits(kind, arguments):
        return as_function
    if kind == "local_shell_call":
        arguments = {"env": {}, **arguments, "type": "exec"}
    return {**wire, "call_id": call.id, _ARGUMENT_FIELDS[kind]: arguments}


def _fits(kind: str, arguments: Json) -> bool:
    """Return whether the arguments have the shape that the built-in tool's item needs."""
    if kind == "tool_search_call":
        return True
    if kind == "apply_patch_call":
        operation = arguments.get("type")
        has_diff = operation in ("create_file", "update_file") and isinstance(arguments.get("diff"), str)
        return isinstance(arguments.get("path"), str) and (has_diff or operation == "delete_file")
    words = arguments.get("commands" if kind == "shell_call" else "command")
    return isinstance(words, list) and all(isinstance(word, str) for word in words)
