"""The messages of a chat file, in OpenAI's and ShareGPT's spelling, each with whether it is trained."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.records.messages import IMAGE_NOTE, Message, Role, Tool, ToolCall
from clawtree.jobs.sft.chat_columns import describes, require_column
from clawtree.jobs.sft.chat_rows import is_empty, nested, objects, stated
from clawtree.proxy.dialects.fields import Json
from clawtree.proxy.rendering import tool_format

THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "prompter": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "bot": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "tool_call": "assistant",
    "tool": "tool",
    "function": "tool",
    "observation": "tool",
    "tool_response": "tool",
}
_CALLING_ROLES = ("function_call", "tool_call")
"""The speakers whose text is one call or a list of calls, as JSON."""
_ROLE_FIELDS = ("role", "from")
_CONTENT_FIELDS = ("content", "value", "text", "refusal")
_REPLY_MASKS = ("weight", "step_loss_mask", "loss_mask")
"""The loss masks of OpenAI and slime. They can only take a reply out of the loss."""
_ANY_ROLE_MASKS = ("loss", "train", "training")
"""The loss masks of ms-swift and Axolotl, which can ask for a loss on other messages too."""
_LABELS = ("name", "annotations", "markdown", "header", "state", "token_counter")
"""Fields that describe only a message. `markdown` is ShareGPT's copy of the text, and the last three are WildChat's."""
_FIELDS = {
    *_ROLE_FIELDS,
    *_CONTENT_FIELDS,
    *THINKING_FIELDS,
    *_REPLY_MASKS,
    *_ANY_ROLE_MASKS,
    *_LABELS,
    "tool_calls",
    "function_call",
    "tool_call_id",
}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_IMAGE_BLOCKS = ("image", "image_url", "input_image")
_IMAGE_SOURCES = ("image_url", "image", "source", "url", "path")
_RESULT = re.compile(r"\s*<tool_response>\n?(.*?)\n?</tool_response>\s*", re.DOTALL)
_UNREAD = "which is not read; remove that field throughout the file"
_ANY_TOOL = Tool("any", "", {})


@dataclass(frozen=True)
class ImageBlock:
    """The place of an image in a message's content."""

    source: Any = None
    """The image as the file gives it. `None` stands for the next of the row's `images`."""


@dataclass
class Turn:
    """One message of a chat file, with whether it is in the loss."""

    message: Message
    """The message before its images are loaded, with `IMAGE_NOTE` in the place of each."""
    trained: bool = False
    parts: list[str | ImageBlock] = field(default_factory=list)

    @property
    def is_reply(self) -> bool:
        return self.message.role == "assistant"


def read_turns(value: Any, name: str) -> list[Turn]:
    """Read a list of messages. `name` is what errors call it."""
    turns: list[Turn] = []
    for fields in objects(value, name):
        speaker = _speaker(fields)
        turn = _read_turn(fields, speaker)
        if speaker in _CALLING_ROLES and turns and turns[-1].is_reply:
            _join_calls(turns[-1], turn)
        elif turn.message.role == "tool" and "from" in fields:
            turns += _unwrapped(turn)
        else:
            turns.append(turn)
    return turns


def content_of(parts: list[str | ImageBlock]) -> str:
    """Join blocks as the proxy does."""
    return "\n".join(part if isinstance(part, str) else IMAGE_NOTE for part in parts)


def _speaker(fields: Json) -> str:
    speaker = str(_one_of(fields, _ROLE_FIELDS) or "").strip().lower()
    require_column(speaker in _ROLES, f"a message's `role` is {speaker[:40]!r}; call it one of: {', '.join(_ROLES)}")
    return speaker


def _read_turn(fields: Json, speaker: str) -> Turn:
    for key, value in fields.items():
        is_known = key in _FIELDS or is_empty(value) or describes(key, value)
        require_column(is_known, f"a message has the field `{key}`, {_UNREAD}")
    role = _ROLES[speaker]
    parts = _read_parts(_one_of(fields, _CONTENT_FIELDS))
    thinking = _one_of(fields, THINKING_FIELDS) or ""
    require(isinstance(thinking, str), "a message's thinking must be text")
    calls = [_read_call(call) for call in objects(fields.get("tool_calls"), "`tool_calls`")]
    if fields.get("function_call"):
        calls.append(_read_call(stated(nested(fields["function_call"], "`function_call`"), "`function_call`")))
    has_content = any(key in fields for key in _CONTENT_FIELDS)
    require(has_content or calls or thinking, f"a message of the {role} has no `content`")
    has_images = any(isinstance(part, ImageBlock) for part in parts)
    require(role in ("user", "tool") or not has_images, f"a message of the {role} holds an image")
    message = Message(role, content_of(parts), thinking, calls, str(fields.get("tool_call_id", "")))
    if role == "assistant":
        _take_markup(message)
    else:
        require(not (calls or thinking), f"a message of the {role} has `tool_calls` or thinking")
    if speaker in _CALLING_ROLES and not message.tool_calls:
        listed = nested(message.content, f"a `{speaker}` message")
        listed = listed if isinstance(listed, list) else [listed]
        message.tool_calls = [_read_call(call) for call in objects(listed, f"a `{speaker}` message")]
        message.content = ""
    return Turn(message, _is_trained(fields, role), parts)


def _one_of(fields: Json, names: tuple[str, ...]) -> Any:
    """Return the value of a field that has several names, or `None`."""
    given = [name for name in names if not is_empty(fields.get(name, ""))]
    for other in given[1:]:
        require(fields[other] == fields[given[0]], f"a message has both `{given[0]}` and `{other}`")
    return fields[given[0]] if given else None


def _is_trained(fields: Json, role: Role) -> bool:
    masks = {key: fields[key] for key in (*_REPLY_MASKS, *_ANY_ROLE_MASKS) if key in fields}
    for key, value in masks.items():
        require(value in (0, 1), f"`{key}` must be 0 or 1")
        is_misplaced = value and key in _ANY_ROLE_MASKS and role != "assistant"
        require(not is_misplaced, f"`{key}` asks to train a message of the {role}, and only replies are trained")
    return role == "assistant" and all(masks.values())


def _read_parts(content: Any) -> list[str | ImageBlock]:
    if content is None:
        return []
    if isinstance(content, str):
        return [content]
    require(isinstance(content, list), "`content` must be text, or a list of blocks")
    return [part if isinstance(part, str) else _read_block(stated(part, "a block of `content`")) for part in content]


def _read_block(block: Json) -> str | ImageBlock:
    kind = block.get("type", "text")
    if kind in _IMAGE_BLOCKS:
        return ImageBlock(_one_of(block, _IMAGE_SOURCES))
    if kind not in _TEXT_BLOCKS:
        raise InputError(f"it holds a block of the type {str(kind)[:40]}, and only text and images are read")
    for key, value in block.items():
        is_read = key in ("type", "text", "cache_control", *_LABELS) or is_empty(value) or describes(key, value)
        require_column(is_read, f"a text block has the field `{key}`, {_UNREAD}")
    require(isinstance(block.get("text"), str), "a text block has no `text`")
    return block["text"]


def _read_call(call: Json) -> ToolCall:
    function = stated(call.get("function", call), "a call's `function`")
    name = function.get("name")
    require(isinstance(name, str) and name, "a tool call has no function's `name`")
    for key, value in function.items():
        is_read = key in ("name", "arguments", "parameters", "id", "type", "index") or is_empty(value)
        require_column(is_read, f"a tool call has the field `{key}`, {_UNREAD}")
    arguments = function.get("arguments", function.get("parameters", {}))
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return ToolCall(str(call.get("id", "")), str(name), arguments)


def _take_markup(reply: Message) -> None:
    """Move `<think>` and `<tool_call>` blocks out of the text, where many data sets leave them."""
    inner = tool_format.parse_reply(reply.content, [] if reply.tool_calls else [_ANY_TOOL], fences=False)
    if reply.reasoning and inner.reasoning not in ("", reply.reasoning.strip()):
        return  # The thinking has its own field, so these tags are part of the text.
    reply.content = inner.content
    reply.reasoning = reply.reasoning or inner.reasoning
    reply.tool_calls = reply.tool_calls or inner.tool_calls


def _join_calls(reply: Turn, calls: Turn) -> None:
    """Add calls that the file lists as a message of their own to the reply that they belong to."""
    require(reply.trained == calls.trained, "a reply and its calls have different masks, and are trained as one")
    require(not calls.message.reasoning, "a reply's calls have thinking of their own")
    reply.message.tool_calls += calls.message.tool_calls


def _unwrapped(turn: Turn) -> list[Turn]:
    """Split results that are already in `<tool_response>` tags, as Hermes has them. The renderer adds its own."""
    text = turn.message.content
    if len(turn.parts) != 1 or not text or _RESULT.sub("", text):
        return [turn]
    return [Turn(Message("tool", result), parts=[result]) for result in _RESULT.findall(text)]
