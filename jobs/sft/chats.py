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
from clawtree.proxy.dialects.openai.chat import encode_message
from clawtree.proxy.rendering.demonstrations import Demonstration
from clawtree.proxy.sessions.call_tree import CallTree


def chats_of(demonstrations: Iterable[Demonstration]) -> list[Json]:
    """Return a rollout's lines of a chat file: one for each unbroken chain of calls.

    A reply has weight 1 in one of them, and 0 wherever else it stands, so it is trained once.
    """
    tree = CallTree()
    chats: dict[int, Json] = {}  # By the index of each chain's last call.
    for demonstration in demonstrations:
        history = tree.match(demonstration.request.messages, demonstration.request.tools)
        echoed = iter(history.matches.values())
        messages = []
        for index, message in enumerate(demonstration.request.messages):
            call = next(echoed) if message.role == "assistant" and index else None
            original = message if call is None else _as_sampled(message, tree.calls[call])
            messages.append(_encode(original, trained=False))
        if history.continues in chats:
            messages[: history.resume_at] = chats.pop(history.continues)["messages"]
        chat = {"messages": [*messages, _encode(demonstration.reply, demonstration.trained)]}
        if demonstration.request.tools:
            chat["tools"] = [tool.as_function() for tool in demonstration.request.tools]
        chats[tree.record(history, Call(), demonstration.reply)] = chat
    return [chat for chat in chats.values() if any(message.get("weight") for message in chat["messages"])]


def version_of(chat: Json) -> int:
    """Return a line's format version: 2 if it may hold images, and otherwise 1, which more programs can read."""
    return 2 if any(isinstance(message["content"], list) for message in chat["messages"]) else 1


def read_chats(path: Path, columns: str | None = None) -> Iterator[tuple[str, list[Demonstration]]]:
    """Yield each conversation with its place in the file. `columns` is `sft.columns`."""
    renames = read_renames(columns)
    for where, row in read_rows(path):
        try:
            demonstrations = _demonstrations(renamed(stated(row, "the row"), renames), path.parent)
        except ColumnError as error:
            raise InputError(f"{where}: {error}") from None
        except (ApiError, InputError) as error:
            raise InputError(f"{where}: {error}; correct or remove that conversation") from None
        yield where, demonstrations


def _as_sampled(echo: Message, call: Call) -> Message:
    """Return a reply as the teacher gave it, since harnesses rewrite what they echo.

    It keeps the echo's tool-call ids, which the results that follow refer to.
    """
    sampled = call.messages[-1]
    ids = [each.id for each in echo.tool_calls]
    calls = [replace(each, id=id) for each, id in zip(sampled.tool_calls, ids, strict=False)]
    return replace(sampled, tool_calls=calls + sampled.tool_calls[len(ids) :])


def _encode(message: Message, trained: bool) -> Json:
    encoded = encode_message(message, image_roles=("user", "tool"))
    return encoded | ({"weight": int(trained)} if message.role == "assistant" else {})


def _demonstrations(row: Json, folder: Path) -> list[Demonstration]:
    """Return a row's replies, each with the request that leads up to it."""
    turns = turns_of(row)
    attach_images(row, turns, folder)
    messages = _with_own_ids([turn.message for turn in turns])
    tools = tools_of(row)
    has_calls = any(message.tool_calls for message in messages)
    if has_calls and not tools:
        raise ColumnError("it calls tools and has no `tools` that describes them; add that column")
    demonstrations = [
        Demonstration(ChatRequest(messages[:index], tools), turn.message, turn.trained)
        for index, turn in enumerate(turns)
        if turn.is_reply and index
    ]
    require(demonstrations, "no assistant message follows another message")
    return demonstrations


def _with_own_ids(messages: list[Message]) -> list[Message]:
    """Give every tool call a unique id, in place.

    Replies are recognised by these ids, and files often leave them out or count from 0 in each turn.
    """
    count = 0
    waiting: list[tuple[str, str]] = []  # The file's id and the new one, of each call that has no result yet.
    for message in messages:
        if message.role == "assistant":
            waiting = []
        for call in message.tool_calls:
            count += 1
            new_id = f"call{count:05d}"
            waiting.append((call.id, new_id))
            call.id = new_id
        if message.role == "tool" and waiting:
            index = next((index for index, (given, _) in enumerate(waiting) if given == message.tool_call_id), 0)
            message.tool_call_id = waiting.pop(index)[1]
    return messages
