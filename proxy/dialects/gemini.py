"""The dialect of Gemini's generateContent. The route, not the body, says whether to stream."""

import secrets
from collections.abc import Iterator, Sequence

import orjson

from clawtree.core.records.messages import IMAGE_NOTE, Message, Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest, ContextOverflow, ToolChoice
from clawtree.proxy.dialects.content import file_text
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    conversation,
    entries,
    one_of,
    optional,
    required,
    shallow,
    stop_sequences,
    token_limit,
    tool_from,
    within,
)
from clawtree.proxy.dialects.gemini_schema import camel, json_schema
from clawtree.proxy.dialects.logprobs import gemini_logprobs
from clawtree.proxy.dialects.options import (
    ANY_OBJECT,
    REPLIES,
    TOP_LOGPROBS,
    choose_tools,
    ends_in_prefill,
    take_prefill,
)
from clawtree.proxy.dialects.support.gemini import REQUEST
from clawtree.proxy.remembered import remembered

SUPPORT = REQUEST
_STATUSES = {"authentication": "UNAUTHENTICATED", "not_found": "NOT_FOUND", "server": "INTERNAL"}
_MODES: dict[str, ToolChoice] = {
    "MODE_UNSPECIFIED": "auto",
    "AUTO": "auto",
    "VALIDATED": "auto",
    "ANY": "required",
    "NONE": "none",
}
_IS_JSON = {"text/plain": False, "application/json": True}


def decode(body: Json) -> ChatRequest:
    body = camel(body)
    body = camel(optional(body, "generateContentRequest", body))  # countTokens may wrap a whole request.
    messages = [message for content in entries(body, "contents", dict) for message in _decode_content(content)]
    system = [optional(part, "text", "") for part in entries(optional(body, "systemInstruction", {}), "parts", dict)]
    config = _section(body, "generationConfig")
    request = ChatRequest(
        messages=conversation(messages, "contents", "\n".join(system)),
        tools=list(_decode_tools(entries(body, "tools", dict))),
        max_tokens=token_limit(config, "maxOutputTokens"),
        stop=stop_sequences(config, "stopSequences"),
        schema=_output_schema(config),
        thinking=_thinking(_section(config, "thinkingConfig")),
        n=within(config, "candidateCount", REPLIES),
    )
    if optional(config, "responseLogprobs", False) or config.get("logprobs"):
        request.top_logprobs = within(config, "logprobs", TOP_LOGPROBS)
    calling = _section(_section(body, "toolConfig"), "functionCallingConfig")
    calling["mode"] = optional(calling, "mode", "AUTO").upper()
    if calling["mode"] == "VALIDATED":
        request.strict_tools = [tool.name for tool in request.tools]
    choose_tools(
        request, one_of(calling, "mode", _MODES, "auto"), entries(calling, "allowedFunctionNames", str) or None
    )
    if ends_in_prefill(request):
        take_prefill(request)
    return request


def _section(fields: Json, key: str) -> Json:
    return camel(optional(fields, key, {}))


def _output_schema(config: Json) -> Json | None:
    is_json = one_of(config, "responseMimeType", _IS_JSON, False)
    schema = shallow(config, "responseJsonSchema") or json_schema(shallow(config, "responseSchema"))
    if is_json and not schema:
        return ANY_OBJECT
    return schema or None


def _thinking(config: Json) -> bool | None:
    """Return whether to think.

    The models that take a level have no lower one than `MINIMAL`, so that stands for off.
    """
    if config.get("thinkingBudget") is not None:
        return required(config, "thinkingBudget", int) != 0
    level = optional(config, "thinkingLevel", "").upper()
    if level in ("", "THINKING_LEVEL_UNSPECIFIED"):
        return None
    return level != "MINIMAL"


@remembered
def _decode_tools(declared: Sequence[Json]) -> list[Tool]:
    groups = (entries(camel(group), "functionDeclarations", dict) for group in declared)
    return [_decode_tool(camel(declaration)) for group in groups for declaration in group]


def _decode_tool(declaration: Json) -> Tool:
    if declaration.get("parametersJsonSchema") is not None:
        return tool_from(declaration, "parametersJsonSchema")
    tool = tool_from(declaration, "parameters")
    tool.parameters = json_schema(tool.parameters)
    return tool


def _decode_content(content: Json) -> Iterator[Message]:
    role = optional(content, "role", "user")
    if role not in ("user", "model", "function", "tool"):
        raise ApiError("invalid", "`role` must be one of: user, model")
    message = Message("assistant" if role == "model" else "user")
    texts = []
    has_results = False
    for part in map(camel, entries(content, "parts", dict)):
        if call := optional(part, "functionCall", Json()):
            arguments = orjson.dumps(shallow(call, "args")).decode()
            message.tool_calls.append(ToolCall(optional(call, "id", ""), required(call, "name", str), arguments))
        elif result := optional(part, "functionResponse", Json()):
            has_results = True
            yield _decode_result(result)
        elif text := _take_media(part, message, from_tool=has_results):
            texts.append(text)
        elif part.get("thought"):
            message.reasoning += optional(part, "text", "")
        elif "text" in part:
            texts.append(optional(part, "text", ""))
    if texts or not has_results:
        separator = "" if role == "model" else "\n"
        message.content = separator.join(texts)
        yield message


def _decode_result(result: Json) -> Message:
    message = Message("tool", tool_call_id=optional(result, "id", ""))
    response = shallow(result, "response")
    plain = list(response) == ["output"] and isinstance(response["output"], str)
    files = (_take_media(camel(part), message, from_tool=True) for part in entries(result, "parts", dict))
    text = response["output"] if plain else orjson.dumps(response).decode()
    message.content = "\n".join(filter(None, [text, *files]))
    return message


def _take_media(part: Json, message: Message, from_tool: bool) -> str:
    """Return the text that stands for the part's file, if it has one. An image is added to the message."""
    key = "inlineData" if part.get("inlineData") else "fileData"
    if not (media := _section(part, key)):
        return ""
    kind = optional(media, "mimeType", "")
    # Google's clients write base64 in its URL-safe alphabet.
    data = optional(media, "data", "").replace("-", "+").replace("_", "/")
    if not kind.startswith("image/"):
        return file_text(key, optional(media, "displayName", ""), kind, data, from_tool)
    message.images.append(optional(media, "fileUri", f"data:{kind};base64,{data}"))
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


class _ResponseWriter:
    """Writes a reply as candidates. A stream's last event holds the whole of it."""

    def __init__(self, request: ChatRequest) -> None:
        self._common = {"responseId": secrets.token_hex(12), "modelVersion": request.model}

    def whole(self, reply: ChatReply) -> Json:
        replies = [reply, *reply.others]
        sampled = sum(each.reply_tokens for each in replies)
        usage = {
            "promptTokenCount": reply.prompt_tokens,
            "candidatesTokenCount": sampled,
            "totalTokenCount": reply.prompt_tokens + sampled,
        }
        candidates = [_candidate(index, each) for index, each in enumerate(replies)]
        return {**self._common, "candidates": candidates, "usageMetadata": usage}

    def opening(self, prompt_tokens: int) -> bytes:
        return self.keep_alive()

    def keep_alive(self) -> bytes:
        return event(self._common)

    def closing(self, reply: ChatReply) -> bytes:
        return event(self.whole(reply))

    def failure(self, error: ApiError) -> bytes:
        return event(encode_error(error))


def respond(request: ChatRequest) -> _ResponseWriter:
    return _ResponseWriter(request)


def _candidate(index: int, reply: ChatReply) -> Json:
    message = reply.message
    parts: list[Json] = [{"text": message.reasoning, "thought": True}] if message.reasoning else []
    if message.content or not message.tool_calls:
        parts.append({"text": message.content})
    for call in message.tool_calls:
        parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments_of(call.arguments)}})
    finish = "MAX_TOKENS" if reply.finish == "length" else "STOP"
    candidate = {"index": index, "content": {"role": "model", "parts": parts}, "finishReason": finish}
    if reply.logprobs:
        candidate |= gemini_logprobs(reply.logprobs)
    return candidate
