"""OpenAI Chat Completions."""

import re
import secrets
import time
from collections.abc import Collection
from itertools import zip_longest

from clawtree.core.messages import IMAGE_NOTE, Message, Role, ToolCall
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    conversation,
    entries,
    images_of,
    optional,
    required,
    stop_sequences,
    text_of,
    token_limit,
    tool_from,
)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def decode(body: Json) -> ChatRequest:
    messages = conversation([decode_message(message) for message in entries(body, "messages", dict)], "messages")
    if optional(body, "n", 1) != 1:
        raise ApiError("invalid", "`n` must be 1; send one request for each choice")
    functions = [required(tool, "function", dict) for tool in entries(body, "tools", dict)]
    return ChatRequest(
        messages=messages,
        tools=[tool_from(function, "parameters") for function in functions],
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_completion_tokens") or token_limit(body, "max_tokens"),
        stop=stop_sequences({"stop": [body["stop"]]} if isinstance(body.get("stop"), str) else body, "stop"),
        stream=optional(body, "stream", False),
        stream_usage=optional(optional(body, "stream_options", {}), "include_usage", False),
    )


def decode_message(message: Json) -> Message:
    role = _ROLES.get(required(message, "role", str))
    if role is None:
        raise ApiError("invalid", f"`role` must be one of: {', '.join(_ROLES)}")
    calls = []
    for call in entries(message, "tool_calls", dict):
        function = required(call, "function", dict)
        calls.append(
            ToolCall(optional(call, "id", ""), required(function, "name", str), optional(function, "arguments", "{}"))
        )
    return Message(
        role,
        text_of(message, "content"),
        reasoning=optional(message, "reasoning_content", ""),
        tool_calls=calls,
        tool_call_id=optional(message, "tool_call_id", ""),
        images=images_of(message, "content"),
    )


def encode_message(message: Message, image_roles: Collection[str] = ("user",)) -> Json:
    """The API takes images from the user alone."""
    encoded: Json = {"role": message.role, "content": message.content or (None if message.tool_calls else "")}
    if message.images and message.role in image_roles:
        # Without the line breaks that joined each note to its neighbours, and with all other white space.
        first, *rest = re.split(rf"\n?{re.escape(IMAGE_NOTE)}\n?", message.content, maxsplit=len(message.images))
        parts: list[Json] = [{"type": "text", "text": first}]
        for url, text in zip_longest(message.images, rest, fillvalue=""):
            image = {"type": "image_url", "image_url": {"url": url}} if url else {"type": "text", "text": IMAGE_NOTE}
            parts += [image, {"type": "text", "text": text}]
        encoded["content"] = [part for part in parts if "text" not in part or part["text"].strip()]
    if message.reasoning:
        encoded["reasoning_content"] = message.reasoning
    if message.tool_calls:
        encoded["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.role == "tool":
        encoded["tool_call_id"] = message.tool_call_id
    return encoded


def encode_count(tokens: int) -> Json:
    return {"input_tokens": tokens}


def encode_error(error: ApiError) -> Json:
    fields: Json = {"message": str(error), "type": "invalid_request_error", "param": None, "code": None}
    if isinstance(error, ContextOverflow):
        message = (
            f"This model's maximum context length is {error.limit} tokens. "
            f"However, your messages resulted in {error.tokens} tokens. Please reduce the length of the messages."
        )
        fields |= {"message": message, "param": "messages", "code": "context_length_exceeded"}
    elif error.kind == "authentication":
        fields["code"] = "invalid_api_key"
    elif error.kind == "server":
        fields["type"] = "server_error"
    return {"error": fields}


class _Response:
    def __init__(self, request: ChatRequest) -> None:
        self._stream_usage = request.stream_usage
        self._common = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": request.model}

    def whole(self, reply: ChatReply) -> Json:
        choice = {"index": 0, "message": encode_message(reply.message), "logprobs": None, "finish_reason": reply.finish}
        return {**self._common, "object": "chat.completion", "choices": [choice], "usage": _usage(reply)}

    def opening(self, prompt_tokens: int) -> bytes:
        return self._delta({"role": "assistant"})

    def keep_alive(self) -> bytes:
        return self._delta({})

    def closing(self, reply: ChatReply) -> bytes:
        delta = encode_message(reply.message)
        del delta["role"]
        for index, call in enumerate(delta.get("tool_calls", [])):
            call["index"] = index
        usage = self._chunk({"choices": [], "usage": _usage(reply)}) if self._stream_usage else b""
        return self._delta(delta) + self._delta({}, reply.finish) + usage + b"data: [DONE]\n\n"

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error))

    def _delta(self, delta: Json, finish: str | None = None) -> bytes:
        return self._chunk({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _chunk(self, fields: Json) -> bytes:
        return event({**self._common, "object": "chat.completion.chunk", **fields})


def respond(request: ChatRequest) -> _Response:
    return _Response(request)


def _usage(reply: ChatReply) -> Json:
    total = reply.prompt_tokens + reply.reply_tokens
    return {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.reply_tokens, "total_tokens": total}
