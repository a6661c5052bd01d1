"""OpenAI's custom tools, which take free text. The model sees a function with one string, `input`."""

import orjson

from clawtree.core.records.messages import Tool
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.dialects.fields import Json, optional, required

_PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def as_function(custom: Json) -> Tool:
    description = optional(custom, "description", "")
    text_format = optional(custom, "format", Json())
    # Chat Completions nests the grammar, and Responses does not.
    if grammar := optional(optional(text_format, "grammar", text_format), "definition", ""):
        description += f"\n\n`input` follows this grammar:\n{grammar}"
    return Tool(required(custom, "name", str), description, _PARAMETERS)


def arguments(call: Json) -> str:
    """Return the function's arguments, for a call to a custom tool."""
    return orjson.dumps({"input": optional(call, "input", "")}).decode()


def input_of(written: str) -> str:
    """Return the tool's input, from the arguments that the model wrote. Malformed ones go to the tool as they are."""
    given = arguments_of(written).get("input")
    return given if isinstance(given, str) else written
