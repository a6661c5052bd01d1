"""Gemini generateContent. The route, not the body, says whether to stream."""

import re
import secrets
from collections.abc import Iterator
from typing import Any

import orjson

from clawtree.core.messages import IMAGE_NOTE, Message, Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    conversation,
    entries,
    optional,
    required,
    shallow,
    stop_sequences,
    token_limit,
    tool_from,
)

_STATUSES = {"authentication": "UNAUTHENTICATED", "not_found": "NOT_FOUND", "server": "INTERNAL"}


def decode(body: Json) -> ChatRequest:
    body = _camel(body)
    body = _camel(optional(body, "generateContentRequest", body))  # countTokens may wrap a whole request.
    messages = [message for content in entries(body, "contents", dict) for message in _decode_content(content)]
    system = [optional(part, "text", "") for part in entries(optional(body, "systemInstruction", {}), "parts", dict)]
    config = _camel(optional(body, "generationConfig", {}))
    if optional(config, "candidateCount", 1) != 1:
        raise ApiError("invalid", "`candidateCount` must be 1; send one request for each candidate")
    groups = (entries(_camel(group), "functionDeclarations", dict) for group in entries(body, "tools", dict))
    return ChatRequest(
        messages=conversation(messages, "contents", "\n".join(system)),
        tools=[_decode_tool(_camel(declaration)) for group in groups for declaration in group],
        max_tokens=token_limit(config, "maxOutputTokens"),
        stop=stop_sequences(config, "stopSequences"),
    )


def _camel(fields: Json) -> Json:
    """The API takes each field in either spelling, and Google's own clients mix them."""
    return {re.sub(r"_([a-z])", lambda match: match[1].upper(), key): value for key, value in fields.items()}


def _decode_tool(declaration: Json) -> Tool:
    if "parametersJsonSchema" in declaration:
        return tool_from(declaration, "parametersJsonSchema")
    tool = tool_from(declaration, "parameters")
    tool.parameters = _lower_types(tool.parameters)
    return tool


def _lower_types(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {k: v.lower() if k == "type" and isinstance(v, str) else _lower_types(v) for k, v in schema.items()}
    return list(map(_lower_types, schema)) if isinstance(schema, list) else schema


def _decode_content(content: Json) -> Iterator[Message]:
    role = optional(content, "role", "user")
    if role not in ("user", "model", "function", "tool"):
        raise ApiError("invalid", "`role` must be one of: user, model")
    message, texts, results = Message("assistant" if role == "model" else "user"), [], 0
    for part in map(_camel, entries(content, "parts", dict)):
        if call := optional(part, "functionCall", Json()):
            arguments = orjson.dumps(shallow(call, "args")).decode()
            message.tool_calls.append(ToolCall(optional(call, "id", ""), required(call, "name", str), arguments))
        elif result := optional(part, "functionResponse", Json()):
            results += 1
            yield _decode_result(result)
        elif note := _take_media(part, message):
            texts.append(note)
        elif part.get("thought"):
            message.reasoning += optional(part, "text", "")
        elif "text" in part:
            texts.append(optional(part, "text", ""))
    if texts or not results:
        message.content = ("" if role == "model" else "\n").join(texts)
        yield message


def _decode_result(result: Json) -> Message:
    message, response = Message("tool", tool_call_id=optional(result, "id", "")), shallow(result, "response")
    plain = list(response) == ["output"] and isinstance(response["output"], str)
    notes = (_take_media(_camel(part), message) for part in entries(result, "parts", dict))
    text = response["output"] if plain else orjson.dumps(response).decode()
    message.content = "\n".join(filter(None, [text, *notes]))
    return message


def _take_media(part: Json, message: Message) -> str:
    """The note that stands for the part's file, if it has one. An image is added to the message."""
    if not (media := _camel(optional(part, "inlineData", {}) or optional(part, "fileData", {}))):
        return ""
    kind, data = optional(media, "mimeType", "file"), optional(media, "data", "")
    if not kind.startswith("image/"):
        return f"[{kind} omitted]"
    standard = data.replace("-", "+").replace("_", "/")  # Google's clients write base64 in its URL-safe alphabet.
    message.images.append(optional(media, "fileUri", f"data:{kind};base64,{standard}"))
    return IMAGE_NOTE


def encode_count(tokens: int) -> Json:
    return {"totalTokens": tokens}


def encode_error(error: ApiError) -> Json:
    message = str(error)
    if isinstance(error, ContextOverflow):
        message = (
            f"The input token count ({error.tokens}) exceeds the maximum number of tokens allowed ({error.limit})."
        )
    return {
        "error": {"code": error.status, "message": message, "status": _STATUSES.get(error.kind, "INVALID_ARGUMENT")}
    }


class _Response:
    def __init__(self, request: ChatRequest) -> None:
        self._common = {"responseId": secrets.token_hex(12), "modelVersion": request.model}

    def whole(self, reply: ChatReply) -> Json:
        message = reply.message
        parts: list[Json] = [{"text": message.reasoning, "thought": True}] if message.reasoning else []
        if message.content or not message.tool_calls:
            parts.append({"text": message.content})
        for call in message.tool_calls:
            parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments_of(call.arguments)}})
        finish = "MAX_TOKENS" if reply.finish == "length" else "STOP"
        usage = {
            "promptTokenCount": reply.prompt_tokens,
            "candidatesTokenCount": reply.reply_tokens,
            "totalTokenCount": reply.prompt_tokens + reply.reply_tokens,
        }
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": finish}
        return {**self._common, "candidates": [candidate], "usageMetadata": usage}

    def opening(self, prompt_tokens: int) -> bytes:
        return self.keep_alive()

    def keep_alive(self) -> bytes:
        return event(self._common)

    def closing(self, reply: ChatReply) -> bytes:
        return event(self.whole(reply))

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error))


def respond(request: ChatRequest) -> _Response:
    return _Response(request)
