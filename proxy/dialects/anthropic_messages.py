"""Anthropic Messages."""

import secrets
from collections.abc import Iterator

import orjson

from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    block_text,
    blocks,
    conversation,
    entries,
    images_of,
    optional,
    required,
    shallow,
    stop_sequences,
    token_limit,
    tool_from,
)

# Claude Code's accounting line changes within a rollout, and is not meant for the model.
_BILLING = "x-anthropic-billing-header:"
_ERROR_TYPES = {
    "authentication": "authentication_error",
    "not_found": "not_found_error",
    "too_large": "request_too_large",
    "server": "api_error",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


def decode(body: Json) -> ChatRequest:
    declared = [entry for entry in entries(body, "tools", dict) if "input_schema" in entry]  # Others run at Anthropic.
    tools = [tool_from(entry, "input_schema") for entry in declared]
    by_name = {tool.name: tool for tool in tools}
    messages = [message for turn in entries(body, "messages", dict) for message in _decode_turn(turn, by_name)]
    texts = [
        text.partition("\n")[2] if text.startswith(_BILLING) else text
        for text in map(block_text, blocks(body, "system"))
    ]
    return ChatRequest(
        messages=conversation(messages, "messages", "\n".join(filter(None, texts))),
        tools=[tool for tool, entry in zip(tools, declared, strict=True) if not entry.get("defer_loading")],
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_tokens"),
        stop=stop_sequences(body, "stop_sequences"),
        stream=optional(body, "stream", False),
    )


def _decode_turn(turn: Json, tools: dict[str, Tool]) -> Iterator[Message]:
    """Tool results become messages of their own, ahead of the turn's other content."""
    role = turn.get("role")
    if role not in ("system", "user", "assistant"):
        raise ApiError("invalid", "`role` must be one of: user, assistant, system")
    message, texts, results = Message(role, images=images_of(turn, "content")), [], 0
    for block in blocks(turn, "content"):
        kind = block.get("type")
        if kind == "tool_result":
            results += 1
            call_id, images = required(block, "tool_use_id", str), images_of(block, "content")
            text = "\n".join(_result_text(part, tools) for part in blocks(block, "content"))
            yield Message("tool", text, tool_call_id=call_id, images=images)
        elif kind == "tool_use":
            arguments = orjson.dumps(shallow(block, "input")).decode()
            message.tool_calls.append(ToolCall(required(block, "id", str), required(block, "name", str), arguments))
        elif kind in ("thinking", "redacted_thinking"):
            message.reasoning += optional(block, "thinking", "")
        else:
            texts.append(block_text(block))
    if texts or not results:
        message.content = "\n".join(texts)
        yield message


def _result_text(part: Json, tools: dict[str, Tool]) -> str:
    """A deferred tool is shown where a search finds it, so that loading it leaves the prefix whole."""
    tool = tools.get(optional(part, "tool_name", "")) if part.get("type") == "tool_reference" else None
    return orjson.dumps(tool).decode() if tool else block_text(part)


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


class _Response:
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
                start, delta = {**block, kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
            events.append(_event("content_block_start", index=index, content_block=start))
            events.append(_event("content_block_delta", index=index, delta=delta))
            events.append(_event("content_block_stop", index=index))
        events.append(_event("message_delta", delta=_ending(reply), usage={"output_tokens": reply.reply_tokens}))
        return b"".join([*events, _event("message_stop")])

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error), "error")


def respond(request: ChatRequest) -> _Response:
    return _Response(request)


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
