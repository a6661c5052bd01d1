"""The dialect of Anthropic's Messages API."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

import orjson

from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow, ToolChoice
from clawtree.proxy.dialects.client_tools import ANTHROPIC_TOOLS
from clawtree.proxy.dialects.content import block_text, tool_text
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    blocks,
    conversation,
    entries,
    images_of,
    one_of,
    optional,
    required,
    shallow,
    stop_sequences,
    token_limit,
    tool_from,
    within_depth,
)
from clawtree.proxy.dialects.options import THINKING_TYPES, choose_tools, ends_in_prefill, output_schema, take_prefill
from clawtree.proxy.dialects.support.anthropic_messages import REQUEST
from clawtree.proxy.remembered import remembered

SUPPORT = REQUEST
# Claude Code's accounting line changes within a rollout, and is not meant for the model.
_BILLING = "x-anthropic-billing-header:"
_ERROR_TYPES = {
    "authentication": "authentication_error",
    "not_found": "not_found_error",
    "too_large": "request_too_large",
    "server": "api_error",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_TOOL_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_ERROR_NOTE = "[error] "


def decode(body: Json) -> ChatRequest:
    declared = entries(body, "tools", dict)
    tools, shown = _decode_tools(declared)
    messages = [message for turn in entries(body, "messages", dict) for message in _decode_turn(turn, tools)]
    texts = [
        text.partition("\n")[2] if text.startswith(_BILLING) else text
        for text in map(block_text, blocks(body, "system"))
    ]
    choice = optional(body, "tool_choice", Json())
    output = optional(body, "output_config", Json())
    request = ChatRequest(
        messages=conversation(messages, "messages", "\n".join(filter(None, texts))),
        tools=list(shown),
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_tokens"),
        stop=stop_sequences(body, "stop_sequences"),
        stream=optional(body, "stream", False),
        parallel_tool_calls=not optional(choice, "disable_parallel_tool_use", False),
        strict_tools=[optional(entry, "name", "") for entry in declared if entry.get("strict") is True],
        schema=output_schema(optional(output, "format", optional(body, "output_format", {}))),
        thinking=one_of(optional(body, "thinking", {}), "type", THINKING_TYPES, None),
    )
    request.strict_schema = request.schema is not None  # This API has no other kind.
    names = [required(choice, "name", str)] if choice.get("type") == "tool" else None
    choose_tools(request, one_of(choice, "type", _TOOL_CHOICES, "auto"), names)
    if ends_in_prefill(request):
        take_prefill(request)
    return request


@remembered
def _decode_tools(declared: Sequence[Json]) -> tuple[dict[str, Tool], list[Tool]]:
    """Return all tools by name, and those that the prompt lists.

    A search that would run at Anthropic is not needed, since all deferred tools are then listed.
    """
    runnable = [entry for entry in declared if not optional(entry, "type", "").startswith("tool_search_tool_")]
    lists_deferred = len(runnable) < len(declared)
    tools = [_decode_tool(entry) for entry in runnable]
    shown = [
        tool for tool, entry in zip(tools, runnable, strict=True) if lists_deferred or not entry.get("defer_loading")
    ]
    return {tool.name: tool for tool in tools}, shown


def _decode_tool(entry: Json) -> Tool:
    if defined := ANTHROPIC_TOOLS.get(optional(entry, "type", "")):
        tool = replace(defined, name=required(entry, "name", str))
    else:
        tool = tool_from(entry, "input_schema")
    for example in entries(entry, "input_examples", dict):
        tool.description += f"\nExample input: {orjson.dumps(within_depth(example, 'input_examples')).decode()}"
    if limit := optional(entry, "max_characters", 0):
        tool.description += f"\nA view is cut after {limit} characters."
    return tool


def _decode_turn(turn: Json, tools: dict[str, Tool]) -> Iterator[Message]:
    """Yield the messages of one turn. Tool results become messages of their own, ahead of the turn's other content."""
    role = turn.get("role")
    if role not in ("system", "user", "assistant"):
        raise ApiError("invalid", "`role` must be one of: user, assistant, system")
    message = Message(role, images=images_of(turn, "content"))
    texts = []
    has_results = False
    for block in blocks(turn, "content"):
        kind = block.get("type")
        if kind == "tool_result":
            has_results = True
            yield _decode_result(block, tools)
        elif kind == "tool_use":
            arguments = orjson.dumps(shallow(block, "input")).decode()
            message.tool_calls.append(ToolCall(required(block, "id", str), required(block, "name", str), arguments))
        elif kind in ("thinking", "redacted_thinking"):
            message.reasoning += optional(block, "thinking", "")
        elif kind == "tool_addition":
            texts.append(f"This tool is now available: {_referred_tool(required(block, 'tool', dict), tools)}")
        elif kind == "tool_removal":
            texts.append(f"The tool {required(required(block, 'tool', dict), 'name', str)} is no longer available.")
        else:
            texts.append(block_text(block, from_tool=has_results))
    if texts or not has_results:
        message.content = "\n".join(texts)
        yield message


def _decode_result(block: Json, tools: dict[str, Tool]) -> Message:
    texts = [
        _referred_tool(part, tools) if part.get("type") == "tool_reference" else block_text(part, from_tool=True)
        for part in blocks(block, "content")
    ]
    text = "\n".join(texts)
    if optional(block, "is_error", False) or block.get("status") == "failed":
        text = _ERROR_NOTE + text
    return Message("tool", text, tool_call_id=required(block, "tool_use_id", str), images=images_of(block, "content"))


def _referred_tool(reference: Json, tools: dict[str, Tool]) -> str:
    """Return the text for a reference to a tool.

    A deferred tool is shown where it is loaded, which leaves the prefix whole.
    """
    if reference.get("type") == "tool_definition":
        return tool_text(_decode_tool(required(reference, "definition", dict)))
    name = optional(reference, "tool_name", "") or required(reference, "name", str)
    if name not in tools:
        return f"[the tool {name} is not available]"
    return tool_text(tools[name])


def encode_count(tokens: int) -> Json:
    return {"input_tokens": tokens}


def encode_error(error: ApiError) -> Json:
    message = str(error)
    if isinstance(error, ContextOverflow):
        message = f"prompt is too long: {error.tokens} tokens > {error.limit} maximum"
    return {
        "type": "error",
        "error": {"type": _ERROR_TYPES.get(error.kind, "invalid_request_error"), "message": message},
    }


class _ResponseWriter:
    """Writes a reply as a message, or as the events of its content blocks."""

    def __init__(self, request: ChatRequest) -> None:
        self._common = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
        }

    def whole(self, reply: ChatReply) -> Json:
        usage = {"input_tokens": reply.prompt_tokens, "output_tokens": reply.reply_tokens}
        return {**self._common, "content": _content(reply.message), **_ending(reply), "usage": usage}

    def opening(self, prompt_tokens: int) -> bytes:
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        usage = {"input_tokens": prompt_tokens, "output_tokens": 0}
        return _event("message_start", message={**self._common, **empty, "usage": usage})

    def keep_alive(self) -> bytes:
        return _event("ping")

    def closing(self, reply: ChatReply) -> bytes:
        events = []
        for index, block in enumerate(_content(reply.message)):
            kind = block["type"]
            if kind == "tool_use":
                start = {**block, "input": {}}
                delta = {"type": "input_json_delta", "partial_json": orjson.dumps(block["input"]).decode()}
            else:
                start = {**block, kind: ""}
                delta = {"type": f"{kind}_delta", kind: block[kind]}
            events.append(_event("content_block_start", index=index, content_block=start))
            events.append(_event("content_block_delta", index=index, delta=delta))
            events.append(_event("content_block_stop", index=index))
        events.append(_event("message_delta", delta=_ending(reply), usage={"output_tokens": reply.reply_tokens}))
        return b"".join([*events, _event("message_stop")])

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error), "error")


def respond(request: ChatRequest) -> _ResponseWriter:
    return _ResponseWriter(request)


def _content(message: Message) -> list[Json]:
    content: list[Json] = []
    if message.reasoning:
        content.append({"type": "thinking", "thinking": message.reasoning, "signature": ""})
    if message.content:
        content.append({"type": "text", "text": message.content})
    for call in message.tool_calls:
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call.arguments)})
    return content


def _ending(reply: ChatReply) -> Json:
    if reply.stop and reply.finish == "stop":
        return {"stop_reason": "stop_sequence", "stop_sequence": reply.stop}
    return {"stop_reason": _STOP_REASONS[reply.finish], "stop_sequence": None}


def _event(name: str, **fields: object) -> bytes:
    return event({"type": name, **fields}, name)
