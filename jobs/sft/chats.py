"""Chat files. `collect` writes OpenAI's fine-tuning layout, and `sft` reads that and the other usual ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call
from clawtree.jobs.sft.chat_columns import ColumnError, read_renames, renamed
from clawtree.jobs.sft.chat_images import attach_images
from clawtree.jobs.sft.chat_layouts import tools_of, turns_of
from clawtree.jobs.sft.chat_rows import read_rows, stated
from clawtree.proxy.chat import ApiError, ChatRequest
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.dialects.openai import chat as openai_chat
from clawtree.proxy.rendering.demonstrations import Demonstration
from clawtree.proxy.sessions.call_tree import CallTree


def chats_of(lessons: Iterable[Demonstration]) -> list[Json]:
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


def read_chats(path: Path, columns: str | None = None) -> Iterator[tuple[str, list[Demonstration]]]:
    """Yield each conversation with its place in the file. `columns` is `sft.columns`."""
    renames = read_renames(columns)
    for where, row in read_rows(path):
        try:
            lessons = _lessons(renamed(stated(row, "the row"), renames), path.parent)
        except ColumnError as error:
            raise InputError(f"{where}: {error}") from None
        except (ApiError, InputError) as error:
            raise InputError(f"{where}: {error}; correct or remove that conversation") from None
        yield where, lessons


def _as_said(echo: Message, call: Call) -> Message:
    """Harnesses rewrite what they echo. The results that follow answer the echo's ids."""
    said = call.messages[-1]
    ids = [each.id for each in echo.tool_calls]
    calls = [replace(each, id=id) for each, id in zip(said.tool_calls, ids, strict=False)]
    return replace(said, tool_calls=calls + said.tool_calls[len(ids) :])


def _encode(message: Message, trained: bool) -> Json:
    encoded = openai_chat.encode_message(message, image_roles=("user", "tool"))
    return encoded | ({"weight": int(trained)} if message.role == "assistant" else {})


def _lessons(row: Json, folder: Path) -> list[Demonstration]:
    turns = turns_of(row)
    attach_images(row, turns, folder)
    messages = _with_own_ids([turn.message for turn in turns])
    tools = tools_of(row)
    has_calls = any(message.tool_calls for message in messages)
    if has_calls and not tools:
        raise ColumnError("it calls tools and has no `tools` that describes them; add that column")
    lessons = [
        Demonstration(ChatRequest(messages[:index], tools), turn.message, turn.trained)
        for index, turn in enumerate(turns)
        if turn.is_reply and index
    ]
    require(lessons, "no assistant message follows another message")
    return lessons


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
