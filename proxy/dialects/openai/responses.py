"""The dialect of OpenAI's Responses API.

`response_store` has put stored items in the place of their ids before a body comes here.
"""

import itertools
import secrets
import time
from collections.abc import Callable, Iterator, Sequence

from clawtree.core.records.messages import Tool
from clawtree.proxy.chat import ApiError, ChatReply, ChatRequest
from clawtree.proxy.dialects.dialect import event
from clawtree.proxy.dialects.fields import Json, conversation, entries, one_of, optional, token_limit, within
from clawtree.proxy.dialects.logprobs import openai_logprobs
from clawtree.proxy.dialects.openai import chat
from clawtree.proxy.dialects.openai.responses_input import decode_items, input_items
from clawtree.proxy.dialects.openai.responses_tools import decode_tools, encode_call, flat_name, searches_at_client
from clawtree.proxy.dialects.options import EFFORTS, TOOL_CHOICES, TOP_LOGPROBS, choose_tools, is_strict, output_schema
from clawtree.proxy.dialects.support.openai_responses import REQUEST
from clawtree.proxy.remembered import remembered

SUPPORT = REQUEST
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "custom_tool_call": "ctc"}
# The field of an item that a stream sends in events of its own.
_STREAMED = {"reasoning": "content", "message": "content", "function_call": "arguments", "custom_tool_call": "input"}

encode_error = chat.encode_error


def decode(body: Json) -> ChatRequest:
    items = input_items(body)
    output_format = optional(optional(body, "text", {}), "format", Json())
    request = ChatRequest(
        messages=conversation(decode_items(items), "input", optional(body, "instructions", "")),
        model=optional(body, "model", ""),
        max_tokens=token_limit(body, "max_output_tokens"),
        stream=optional(body, "stream", False),
        parallel_tool_calls=optional(body, "parallel_tool_calls", True),
        schema=output_schema(output_format),
        strict_schema=is_strict(output_format),
        thinking=one_of(optional(body, "reasoning", {}), "effort", EFFORTS, None),
    )
    if "message.output_text.logprobs" in entries(body, "include", str) or body.get("top_logprobs"):
        request.top_logprobs = within(body, "top_logprobs", TOP_LOGPROBS)
    _add_tools(request, entries(body, "tools", dict), items)
    _read_tool_choice(request, body)
    return request


def _add_tools(request: ChatRequest, declared: list[Json], items: list[Json]) -> None:
    """Add the tools to the request.

    Deferred tools are left to the client's search if it has one, and are listed with the others if not.
    """
    found: list[Json] = []
    for item in items:
        if item.get("type") == "additional_tools":
            declared += entries(item, "tools", dict)
        elif item.get("type") == "tool_search_output":
            found += entries(item, "tools", dict)
    request.wire_tools = {tool.name: wire for tool, wire in decode_tools(found)}
    for tool, wire in _listed_tools(declared):
        request.tools.append(tool)
        request.wire_tools[tool.name] = wire
    request.strict_tools = list(_strict_names(declared))
    searches_web = any(optional(entry, "type", "").startswith("web_search") for entry in declared)
    if searches_web and not request.tools:
        raise ApiError("invalid", "`web_search` runs on OpenAI's servers; offer a search as a function tool")


@remembered
def _listed_tools(declared: Sequence[Json]) -> list[tuple[Tool, Json]]:
    return list(decode_tools(declared, deferred=not any(map(searches_at_client, declared))))


def _strict_names(declared: list[Json]) -> Iterator[str]:
    for entry in declared:
        if entry.get("strict") is True:
            yield optional(entry, "name", "")
        for member in entries(entry, "tools", dict):
            if member.get("strict") is True:
                yield flat_name(optional(entry, "name", ""), optional(member, "name", ""))


def _read_tool_choice(request: ChatRequest, body: Json) -> None:
    choice = body.get("tool_choice")
    if not isinstance(choice, dict):
        choose_tools(request, one_of(body, "tool_choice", TOOL_CHOICES, "auto"))
    elif choice.get("type") == "allowed_tools":
        names = [_tool_name(entry) for entry in entries(choice, "tools", dict)]
        choose_tools(request, one_of(choice, "mode", TOOL_CHOICES, "auto"), names)
    else:
        choose_tools(request, "required", [_tool_name(choice)])


def _tool_name(reference: Json) -> str:
    """Return the name under which the model sees a chosen tool. A built-in tool is named by its type."""
    name = optional(reference, "name", "") or optional(reference, "type", "")
    return flat_name(optional(reference, "namespace", ""), name)


def encode_count(tokens: int) -> Json:
    return {"object": "response.input_tokens", "input_tokens": tokens}


class _ResponseWriter:
    """Writes a reply as output items, or as the numbered events of each item."""

    def __init__(self, request: ChatRequest, keep: Callable[[Json], None] | None) -> None:
        self._wire_tools = request.wire_tools
        self._keep = keep
        self._numbers = itertools.count()
        self._started: Json = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": request.parallel_tool_calls,
            "tool_choice": request.tool_choice,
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
        output = [
            {"id": f"{_ID_PREFIXES.get(item['type'], 'fc')}_{secrets.token_hex(12)}", "status": "completed", **item}
            for item in self._items(reply)
        ]
        response = {**self._started, **ending, "output": output, "usage": usage}
        if self._keep:
            self._keep(response)
        return response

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

    def _items(self, reply: ChatReply) -> Iterator[Json]:
        message = reply.message
        if message.reasoning:
            yield {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": message.reasoning}],
            }
        if message.content or not message.tool_calls:
            text: Json = {"type": "output_text", "text": message.content, "annotations": []}
            if reply.logprobs:
                text["logprobs"] = openai_logprobs(reply.logprobs)
            yield {"type": "message", "role": "assistant", "content": [text]}
        for call in message.tool_calls:
            yield encode_call(call, self._wire_tools.get(call.name))

    def _item_events(self, index: int, item: Json) -> Iterator[bytes]:
        place = {"output_index": index, "item_id": item["id"]}
        field = _STREAMED.get(item["type"])
        begun = item | {"status": "in_progress"}
        if field:
            begun[field] = type(item[field])()
        yield self._event("output_item.added", output_index=index, item=begun)
        if field == "content":
            (part,) = item["content"]
            place |= {"content_index": 0}
            extra: Json = {"logprobs": part.get("logprobs", [])} if item["type"] == "message" else {}
            yield self._event("content_part.added", **place, part=part | {"text": ""} | {key: [] for key in extra})
            yield self._event(f"{part['type']}.delta", **place, **extra, delta=part["text"])
            yield self._event(f"{part['type']}.done", **place, **extra, text=part["text"])
            yield self._event("content_part.done", **place, part=part)
        elif field:
            yield self._event(f"{item['type']}_{field}.delta", **place, delta=item[field])
            yield self._event(f"{item['type']}_{field}.done", **place, name=item["name"], **{field: item[field]})
        yield self._event("output_item.done", output_index=index, item=item)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        return event({"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}, f"response.{kind}")


def respond(request: ChatRequest, keep: Callable[[Json], None] | None = None) -> _ResponseWriter:
    """Return the writer of a request's answer. `keep` is given the finished response, to store it."""
    return _ResponseWriter(request, keep)
