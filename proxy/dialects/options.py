"""The options that the APIs share under different names: tool choice, structured output, thinking and prefill."""

from clawtree.core.records.messages import Message
from clawtree.proxy.chat import ApiError, ChatRequest, ToolChoice
from clawtree.proxy.dialects.fields import Json, one_of, optional, shallow

REPLIES = range(1, 129)
TOP_LOGPROBS = range(21)
ANY_OBJECT: Json = {"type": "object"}
TOOL_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "required": "required"}
EFFORTS = {"none": False} | dict.fromkeys(["minimal", "low", "medium", "high", "xhigh", "max"], True)
THINKING_TYPES = {"disabled": False, "enabled": True, "adaptive": True, "between_tools": True}
_IS_JSON = {"text": False, "json_object": True, "json_schema": True}


def choose_tools(request: ChatRequest, choice: ToolChoice, names: list[str] | None = None) -> None:
    """Set the request's tool choice, which must be one that its tools can meet."""
    for name in names or []:
        if all(tool.name != name for tool in request.tools):
            raise ApiError("invalid", f"the tool choice names `{name[:100]}`, which is not among `tools`")
    if choice == "required" and (not request.tools or names == []):
        raise ApiError("invalid", "the tool choice requires a call, but no tool is offered; add one to `tools`")
    if names == [] or choice == "none":
        request.tool_choice = "none"
    else:
        request.tool_choice = choice
        request.allowed_tools = names


def output_schema(output_format: Json) -> Json | None:
    """Return the schema that a format of OpenAI's or Anthropic's asks for.

    Chat Completions nests it in `json_schema`.
    """
    if not one_of(output_format, "type", _IS_JSON, False):
        return None
    fields = optional(output_format, "json_schema", output_format)
    schema = shallow(fields, "schema") or ANY_OBJECT
    if description := optional(fields, "description", ""):
        return {**schema, "description": description}
    return schema


def is_strict(output_format: Json) -> bool:
    """Return whether a format of OpenAI's asks that every keyword of its schema is enforced."""
    return optional(optional(output_format, "json_schema", output_format), "strict", False)


def ends_in_prefill(request: ChatRequest) -> bool:
    """Return whether the last message is the assistant's, holds only text, and follows another."""
    last = request.messages[-1]
    return len(request.messages) > 1 and last == Message("assistant", last.content)


def take_prefill(request: ChatRequest) -> None:
    """Make the last message the start of the reply."""
    if not ends_in_prefill(request):
        raise ApiError("invalid", "a prefill must be an assistant message of text alone, which follows another message")
    request.prefill = request.messages.pop().content
