"""Chat-format JSONL: one conversation a line, in the shape of OpenAI's fine-tuning files."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from clawtree.bench.formats.json_records import records
from clawtree.core.errors import InputError, require
from clawtree.core.messages import Message, Tool
from clawtree.core.records import Call
from clawtree.proxy import tool_format
from clawtree.proxy.call_tree import CallTree
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.dialects import openai_chat
from clawtree.proxy.dialects.fields import Json, entries, images_of, parse_json
from clawtree.proxy.forcing import Lesson

MAX_LINE_MB = 32
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_ANY_TOOL = Tool("any", "", {})


def chats_of(lessons: Iterable[Lesson]) -> list[Json]:
    """One for each unbroken chain. A reply has weight 1 in one of them, and 0 wherever else it stands."""
    tree, chats = CallTree(), dict[int, Json]()
    for lesson in lessons:
        history = tree.match(lesson.request.messages, lesson.request.tools)
        echoed = iter(history.readings.values())
        messages = []
        for index, message in enumerate(lesson.request.messages):
            call = next(echoed) if message.role == "assistant" and index else None
            messages.append(_encode(message if call is None else _as_said(message, tree.calls[call]), trained=False))
        if history.parent in chats:
            messages[: history.resume_at] = chats.pop(history.parent)["messages"]
        chat = {"messages": [*messages, _encode(lesson.reply, lesson.trained)]}
        if lesson.request.tools:
            chat["tools"] = [tool.as_function() for tool in lesson.request.tools]
        chats[tree.record(history, Call(), lesson.reply)] = chat
    return [chat for chat in chats.values() if any(message.get("weight") for message in chat["messages"])]


def version_of(chat: Json) -> int:
    """Version 2 may hold images. Other lines stay readable by all that read version 1."""
    return 2 if any(isinstance(message["content"], list) for message in chat["messages"]) else 1


def read_chats(path: Path) -> Iterator[tuple[str, list[Lesson]]]:
    """Each with its place in the file."""
    try:
        for record, text in records(path):
            where = f"{path}, line {record.line}"
            require(record.size <= MAX_LINE_MB << 20, f"{where} has over {MAX_LINE_MB} MB; split the conversation")
            try:
                yield where, _lessons(parse_json(text.lstrip("\ufeff").encode()))
            except UnicodeEncodeError:
                raise InputError(f"{where}: the text is not UTF-8; save it as UTF-8") from None
            except ApiError as error:
                raise InputError(f"{where}: {error}; correct or remove that conversation") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; give a `collect` run or a JSONL file") from None


def _as_said(echo: Message, call: Call) -> Message:
    """Harnesses rewrite what they echo. The results that follow answer the echo's ids."""
    said = call.messages[-1]
    ids = [each.id for each in echo.tool_calls]
    renamed = [replace(each, id=id) for each, id in zip(said.tool_calls, ids, strict=False)]
    return replace(said, tool_calls=renamed + said.tool_calls[len(ids) :])


def _encode(message: Message, trained: bool) -> Json:
    encoded = openai_chat.encode_message(message, image_roles=("user", "tool"))
    return encoded | ({"weight": int(trained)} if message.role == "assistant" else {})


def _lessons(written: Json) -> list[Lesson]:
    chat = _lowered(written)
    for key in ("messages", "tools"):
        if isinstance(chat.get(key), str):  # Tables that cannot nest keep these as JSON text.
            chat |= parse_json(f'{{"{key}": {chat[key] or "[]"}}}'.encode())
    turns = [_as_api_message(turn) for turn in entries(chat, "messages", dict)]
    tools = [tool if "function" in tool else {"function": tool} for tool in entries(chat, "tools", dict)]
    request = openai_chat.decode({"messages": turns, "tools": tools})
    messages = _with_own_ids(list(map(_parsed, request.messages)))
    if not request.tools and any(message.tool_calls for message in messages):
        raise ApiError("invalid", "it calls tools and has no `tools` that describes them")
    lessons = [
        Lesson(ChatRequest(messages[:index], request.tools), message, bool(turns[index].get("weight", 1)))
        for index, message in enumerate(messages)
        if message.role == "assistant" and index
    ]
    if not lessons:
        raise ApiError("invalid", "no assistant message follows another message")
    return lessons


def _lowered(fields: Json) -> Json:
    return {key.strip().lower(): value for key, value in fields.items() if value is not None}


def _as_api_message(written: Json) -> Json:
    turn = _lowered(written)
    if isinstance(turn.get("role"), str):
        turn["role"] = turn["role"].strip().lower()
    if turn.get("weight", 1) not in (0, 1):
        raise ApiError("invalid", "`weight` must be 0 or 1")
    if "function_call" in turn:
        raise ApiError("invalid", "`function_call` is not read; write it as `tool_calls`")
    for block in turn["content"] if isinstance(turn.get("content"), list) else []:
        if isinstance(block, dict) and (kind := block.get("type", "text")) not in _TEXT_BLOCKS:
            urls = images_of({"content": [block]}, "content")
            if not (urls and urls[0].startswith("data:")):
                read = "only text and images as data URLs are read"
                raise ApiError("invalid", f"it holds a block of the type {str(kind)[:40]}, and {read}")
    if thinking := turn.get("reasoning") or turn.get("thinking"):
        turn.setdefault("reasoning_content", thinking)
    calls: list[Any] = entries(turn, "tool_calls", dict)
    for function in (call.get("function") for call in calls):
        if isinstance(function, dict) and isinstance(function.get("arguments"), dict):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return turn


def _parsed(message: Message) -> Message:
    """Many data sets leave `<think>` and `<tool_call>` blocks in the text."""
    if message.role != "assistant":
        return message
    inner = tool_format.parse_reply(message.content, [] if message.tool_calls else [_ANY_TOOL], fences=False)
    return replace(
        inner, reasoning=message.reasoning or inner.reasoning, tool_calls=message.tool_calls or inner.tool_calls
    )


def _with_own_ids(messages: list[Message]) -> list[Message]:
    """Replies are recognised by these, and files often leave them out or count from 0 in each turn."""
    count, waiting = 0, list[tuple[str, str]]()
    for message in messages:
        if message.role == "assistant":
            waiting = []
        for call in message.tool_calls:
            count += 1
            waiting.append((call.id, f"call{count:05d}"))
            call.id = waiting[-1][1]
        if message.role == "tool" and waiting:
            at = next((at for at, (given, _) in enumerate(waiting) if given == message.tool_call_id), 0)
            message.tool_call_id = waiting.pop(at)[1]
    return messages
