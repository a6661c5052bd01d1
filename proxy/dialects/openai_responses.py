"""OpenAI Responses, without stored state. Custom tools and tools in a namespace reach the model as plain functions."""

import itertools
import secrets
import time
from collections.abc import Iterator

import orjson

from clawtree.core.messages import Message, Tool, ToolCall
from clawtree.proxy.arguments import arguments_of
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest
from clawtree.proxy.dialects import openai_chat
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import (
    Json,
    blocks,
    conversation,
    entries,
    images_of,
    optional,
    required,
    text_of,
    token_limit,
    tool_from,
)

_CUSTOM_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

encode_error = openai_chat.encode_error


def decode(body: Json) -> ChatRequest:
    if body.get("previous_response_id") or body.get("conversation"):
        raise ApiError("invalid", "responses are not stored; send the whole conversation in `input`")
    as_text = isinstance(body.get("input"), str)
    items = [{"role": "user", "content": body["input"]}] if as_text else entries(body, "input", dict)
    messages: list[Message] = []
    declared = entries(body, "tools", dict)
    for item in items:
        if item.get("type") == "additional_tools":
            declared += entries(item, "tools", dict)
        else:
            _add_item(messages, item)
    tools = list(_tools(declared))
    return ChatRequest(
        messages=conversation(messages, "input", optional(body, "instructions", "")),
        tools=[tool for tool, _ in tools],
        wire_tools={tool.name: wire for tool, wire in tools},
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_output_tokens"),
        stream=optional(body, "stream", False),
    )


def encode_count(tokens: int) -> Json:
    return {"object": "response.input_tokens", "input_tokens": tokens}


def _flat_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _tools(declared: list[Json], namespace: str = "") -> Iterator[tuple[Tool, Json]]:
    """Each tool, with the fields that a call to it has on the wire. Other types run on OpenAI's servers."""
    for entry in declared:
        kind = entry.get("type")
        if kind == "namespace" and not namespace:
            yield from _tools(entries(entry, "tools", dict), required(entry, "name", str))
        elif kind in ("function", "custom"):
            tool = tool_from(entry, "parameters")
            wire = {"type": "function_call", "name": tool.name} | ({"namespace": namespace} if namespace else {})
            if kind == "custom":
                grammar = optional(optional(entry, "format", {}), "definition", "")
                tool.description += f"\n\n`input` follows this grammar:\n{grammar}" if grammar else ""
                tool.parameters, wire["type"] = _CUSTOM_INPUT, "custom_tool_call"
            tool.name = _flat_name(namespace, tool.name)
            yield tool, wire


def _add_item(messages: list[Message], item: Json) -> None:
    """One reply is several items: its reasoning, its text, then its calls."""
    kind = optional(item, "type", "message")
    if kind in ("function_call_output", "custom_tool_call_output"):
        call_id = required(item, "call_id", str)
        messages.append(
            Message("tool", text_of(item, "output"), tool_call_id=call_id, images=images_of(item, "output"))
        )
    elif kind in ("function_call", "custom_tool_call"):
        arguments = optional(item, "arguments", "{}")
        if kind == "custom_tool_call":
            arguments = orjson.dumps({"input": optional(item, "input", "")}).decode()
        name = _flat_name(optional(item, "namespace", ""), required(item, "name", str))
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant"))
        messages[-1].tool_calls.append(ToolCall(required(item, "call_id", str), name, arguments))
    elif kind == "reasoning":
        parts = blocks(item, "content") or blocks(item, "summary")
        messages.append(Message("assistant", reasoning="\n".join(optional(part, "text", "") for part in parts)))
    elif kind == "message":
        message = openai_chat.decode_message(item)
        only_thought = bool(messages) and messages[-1] == Message("assistant", reasoning=messages[-1].reasoning)
        if message.role == "assistant" and only_thought:
            message.reasoning = messages.pop().reasoning
        messages.append(message)


class _Response:
    def __init__(self, request: ChatRequest) -> None:
        self._wire_tools = request.wire_tools
        self._numbers = itertools.count()
        self._started: Json = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def whole(self, reply: ChatReply) -> Json:
        usage = {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": reply.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.prompt_tokens + reply.reply_tokens,
        }
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        ending = cut if reply.finish == "length" else {"status": "completed"}
        return {**self._started, **ending, "output": list(self._items(reply.message)), "usage": usage}

    def opening(self, prompt_tokens: int) -> bytes:
        return self._event("created", response=self._started) + self.keep_alive()

    def keep_alive(self) -> bytes:
        return self._event("in_progress", response=self._started)

    def closing(self, reply: ChatReply) -> bytes:
        response = self.whole(reply)
        events = [data for index, item in enumerate(response["output"]) for data in self._item_events(index, item)]
        return b"".join([*events, self._event(response["status"], response=response)])

    def failure(self, error: ApiError) -> bytes:
        failed = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        return self._event("failed", response=self._started | failed)

    def _items(self, message: Message) -> Iterator[Json]:
        def item(prefix: str, **fields: object) -> Json:
            return {"id": f"{prefix}_{secrets.token_hex(12)}", "status": "completed", **fields}

        if message.reasoning:
            content = [{"type": "reasoning_text", "text": message.reasoning}]
            yield item("rs", type="reasoning", summary=[], content=content)
        if message.content or not message.tool_calls:
            text = {"type": "output_text", "text": message.content, "annotations": []}
            yield item("msg", type="message", role="assistant", content=[text])
        for call in message.tool_calls:
            wire = self._wire_tools.get(call.name, {"type": "function_call", "name": call.name})
            if wire["type"] == "custom_tool_call":
                given = arguments_of(call.arguments).get("input")
                yield item("ctc", **wire, call_id=call.id, input=given if isinstance(given, str) else call.arguments)
            else:
                yield item("fc", **wire, call_id=call.id, arguments=call.arguments)

    def _item_events(self, index: int, item: Json) -> Iterator[bytes]:
        place = {"output_index": index, "item_id": item["id"]}
        field = next(name for name in ("content", "arguments", "input") if name in item)
        empty = item | {field: type(item[field])(), "status": "in_progress"}
        yield self._event("output_item.added", output_index=index, item=empty)
        if field == "content":
            (part,) = item["content"]
            place |= {"content_index": 0}
            extra: Json = {"logprobs": []} if item["type"] == "message" else {}
            yield self._event("content_part.added", **place, part=part | {"text": ""})
            yield self._event(f"{part['type']}.delta", **place, **extra, delta=part["text"])
            yield self._event(f"{part['type']}.done", **place, **extra, text=part["text"])
            yield self._event("content_part.done", **place, part=part)
        else:
            yield self._event(f"{item['type']}_{field}.delta", **place, delta=item[field])
            yield self._event(f"{item['type']}_{field}.done", **place, name=item["name"], **{field: item[field]})
        yield self._event("output_item.done", output_index=index, item=item)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        return event({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}, f"response.{kind}")


def respond(request: ChatRequest) -> _Response:
    return _Response(request)
