"""The dialect of OpenAI's Chat Completions API."""

import re
import secrets
import time
from collections.abc import Collection, Sequence
from itertools import zip_longest

from clawtree.core.records.messages import IMAGE_NOTE, Message, Role, Tool, ToolCall
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow
from clawtree.proxy.dialects.content import text_of
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    conversation,
    entries,
    images_of,
    one_of,
    optional,
    required,
    stop_sequences,
    token_limit,
    tool_from,
    within,
)
from clawtree.proxy.dialects.logprobs import openai_logprobs
from clawtree.proxy.dialects.openai import custom_tools
from clawtree.proxy.dialects.options import (
    EFFORTS,
    REPLIES,
    THINKING_TYPES,
    TOOL_CHOICES,
    TOP_LOGPROBS,
    choose_tools,
    is_strict,
    output_schema,
    take_prefill,
)
from clawtree.proxy.dialects.support.openai_chat import REQUEST
from clawtree.proxy.remembered import remembered

SUPPORT = REQUEST
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def decode(body: Json) -> ChatRequest:
    turns = entries(body, "messages", dict)
    request = ChatRequest(
        messages=conversation([decode_message(turn) for turn in turns], "messages"),
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_completion_tokens") or token_limit(body, "max_tokens"),
        stop=stop_sequences({"stop": [body["stop"]]} if isinstance(body.get("stop"), str) else body, "stop"),
        stream=optional(body, "stream", False),
        stream_usage=optional(optional(body, "stream_options", {}), "include_usage", False),
        parallel_tool_calls=optional(body, "parallel_tool_calls", True),
        schema=output_schema(optional(body, "response_format", {})),
        strict_schema=is_strict(optional(body, "response_format", {})),
        thinking=_thinking(body),
        n=within(body, "n", REPLIES),
    )
    if optional(body, "logprobs", False) or body.get("top_logprobs"):
        request.top_logprobs = within(body, "top_logprobs", TOP_LOGPROBS)
    tools, custom, strict = _decode_tools(entries(body, "tools", dict))
    request.tools = list(tools)
    request.wire_tools = {name: {"type": "custom"} for name in custom}
    request.strict_tools = list(strict)
    _read_tool_choice(request, body)
    if _continues(body, turns[-1]):
        take_prefill(request)
    return request


@remembered
def _decode_tools(declared: Sequence[Json]) -> tuple[list[Tool], list[str], list[str]]:
    """Return the tools, the names of the custom ones, and the names of the strict ones."""
    tools = []
    custom = []
    strict = []
    for entry in declared:
        if entry.get("type") == "custom":
            tool = custom_tools.as_function(required(entry, "custom", dict))
            custom.append(tool.name)
        else:
            function = required(entry, "function", dict)
            tool = tool_from(function, "parameters")
            if function.get("strict") is True:
                strict.append(tool.name)
        tools.append(tool)
    return tools, custom, strict


def _read_tool_choice(request: ChatRequest, body: Json) -> None:
    choice = body.get("tool_choice")
    if not isinstance(choice, dict):
        choose_tools(request, one_of(body, "tool_choice", TOOL_CHOICES, "auto"))
    elif choice.get("type") == "allowed_tools":
        allowed = required(choice, "allowed_tools", dict)
        names = [_tool_name(entry) for entry in entries(allowed, "tools", dict)]
        choose_tools(request, one_of(allowed, "mode", TOOL_CHOICES, "auto"), names)
    else:
        choose_tools(request, "required", [_tool_name(choice)])


def _tool_name(reference: Json) -> str:
    kind = "custom" if reference.get("type") == "custom" else "function"
    return required(required(reference, kind, dict), "name", str)


def _thinking(body: Json) -> bool | None:
    """Return whether to think, in the spelling of vLLM, DashScope, OpenRouter, DeepSeek or OpenAI.

    The first given counts.
    """
    template = optional(body, "chat_template_kwargs", Json())
    reasoning = optional(body, "reasoning", Json())
    switches = (template, "enable_thinking"), (template, "thinking"), (body, "enable_thinking"), (reasoning, "enabled")
    for fields, key in switches:
        if fields.get(key) is not None:
            return required(fields, key, bool)
    by_effort = one_of(reasoning, "effort", EFFORTS, one_of(body, "reasoning_effort", EFFORTS, None))
    return one_of(optional(body, "thinking", {}), "type", THINKING_TYPES, by_effort)


def _continues(body: Json, last: Json) -> bool:
    """Return whether the last message is a prefill, in the spelling of vLLM, DeepSeek or Moonshot. OpenAI has none."""
    continues = any(
        [
            optional(body, "continue_final_message", False),
            optional(last, "prefix", False),
            optional(last, "partial", False),
        ]
    )
    if not continues and not optional(body, "add_generation_prompt", True):
        raise ApiError("invalid", "`add_generation_prompt` may be false only with `continue_final_message`")
    return continues


def decode_message(message: Json) -> Message:
    role = _ROLES.get(required(message, "role", str))
    if role is None:
        raise ApiError("invalid", f"`role` must be one of: {', '.join(_ROLES)}")
    text = text_of(message, "content", from_tool=role == "tool")
    decoded = Message(role, text, images=images_of(message, "content"))
    if role == "assistant":
        decoded.content = text or optional(message, "refusal", "")
        decoded.reasoning = optional(message, "reasoning_content", "") or optional(message, "reasoning", "")
        decoded.tool_calls = [_decode_call(call) for call in entries(message, "tool_calls", dict)]
    elif role == "tool":
        decoded.tool_call_id = optional(message, "tool_call_id", "")
    elif name := optional(message, "name", ""):
        decoded.content = f"{name}: {text}"
    return decoded


def _decode_call(call: Json) -> ToolCall:
    call_id = optional(call, "id", "")
    if call.get("type") == "custom":
        custom = required(call, "custom", dict)
        return ToolCall(call_id, required(custom, "name", str), custom_tools.arguments(custom))
    function = required(call, "function", dict)
    return ToolCall(call_id, required(function, "name", str), optional(function, "arguments", "{}"))


def encode_message(message: Message, image_roles: Collection[str] = ("user",)) -> Json:
    """Encode a message. Images are kept only for `image_roles`, since the API takes them from the user alone."""
    encoded: Json = {"role": message.role, "content": message.content}
    if message.tool_calls and not message.content:
        encoded["content"] = None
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


class _ResponseWriter:
    """Writes a reply as a chat completion, or as its chunks."""

    def __init__(self, request: ChatRequest) -> None:
        self._request = request
        self._common = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": request.model}

    def whole(self, reply: ChatReply) -> Json:
        choices = [
            {
                "index": index,
                "message": self._message(each),
                "logprobs": self._logprobs(each),
                "finish_reason": each.finish,
            }
            for index, each in enumerate([reply, *reply.others])
        ]
        return {**self._common, "object": "chat.completion", "choices": choices, "usage": _usage(reply)}

    def opening(self, prompt_tokens: int) -> bytes:
        return b"".join(self._delta(index, {"role": "assistant"}) for index in range(self._request.n))

    def keep_alive(self) -> bytes:
        return self._delta(0, {})

    def closing(self, reply: ChatReply) -> bytes:
        chunks = []
        for index, each in enumerate([reply, *reply.others]):
            delta = self._message(each)
            del delta["role"]
            for place, call in enumerate(delta.get("tool_calls", [])):
                call["index"] = place
            chunks.append(self._delta(index, delta, logprobs=self._logprobs(each)))
            chunks.append(self._delta(index, {}, finish_reason=each.finish))
        if self._request.stream_usage:
            chunks.append(self._chunk({"choices": [], "usage": _usage(reply)}))
        return b"".join([*chunks, b"data: [DONE]\n\n"])

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error))

    def _message(self, reply: ChatReply) -> Json:
        message = encode_message(reply.message)
        for call in message.get("tool_calls", []):
            if call["function"]["name"] in self._request.wire_tools:
                function = call.pop("function")
                call["type"] = "custom"
                call["custom"] = {"name": function["name"], "input": custom_tools.input_of(function["arguments"])}
        return message

    def _logprobs(self, reply: ChatReply) -> Json | None:
        if self._request.top_logprobs is None:
            return None
        return {"content": openai_logprobs(reply.logprobs), "refusal": None}

    def _delta(self, index: int, delta: Json, **fields: object) -> bytes:
        return self._chunk({"choices": [{"index": index, "delta": delta, "finish_reason": None, **fields}]})

    def _chunk(self, fields: Json) -> bytes:
        return event({**self._common, "object": "chat.completion.chunk", **fields})


def respond(request: ChatRequest) -> _ResponseWriter:
    return _ResponseWriter(request)


def _usage(reply: ChatReply) -> Json:
    sampled = sum(each.reply_tokens for each in [reply, *reply.others])
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": sampled,
        "total_tokens": reply.prompt_tokens + sampled,
    }
