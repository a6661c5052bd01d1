"""A row's prompt, which is text or chat messages."""

import ast
import json
from contextlib import suppress
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import encodable, table
from clawtree.core.records.messages import Message, Role

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}


def read_prompt(where: str, column: str, value: Any) -> tuple[str, list[Message]]:
    """Return a prompt as one text, and as messages unless it is no more than one message of the user's."""
    value = _from_text(value)
    if isinstance(value, list) and value:
        messages = [_read_message(where, column, item) for item in value]
    else:
        is_text = isinstance(value, str | int | float) and value == value
        require(is_text or not value, f"{where}: `{column}` is neither text nor chat messages; correct it")
        messages = [Message("user", encodable(str(value)) if is_text else "")]
    require(
        messages[-1].role == "user",
        f"{where}: `{column}` does not end with the user's message; move the reply to a column of its own",
    )
    require(messages[-1].content.strip(), f"{where} has no prompt in `{column}`; fill it in")
    if len(messages) == 1:
        return messages[0].content, []
    if any(message.role == "assistant" for message in messages):
        return "\n\n".join(f"{message.role.title()}: {message.content}" for message in messages), messages
    return "\n\n".join(message.content for message in messages), messages


def _from_text(value: Any) -> Any:
    """Return messages that a CSV file holds as text. Any other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = _parse_list(value.strip())
            if parsed and all(isinstance(item, dict) and {"role", "content"} <= item.keys() for item in parsed):
                return parsed
    return value


def _parse_list(text: str) -> Any:
    """Parse JSON, or a list of dicts as pandas and `datasets` write it. The latter puts no commas between them."""
    if text.startswith("[{'"):
        return ast.literal_eval(text.replace("}\n {", "}, {"))
    return json.loads(text)


def _read_message(where: str, column: str, item: Any) -> Message:
    fields = table(where, f"each message of `{column}`", item)
    role = str(fields.get("role", fields.get("from", ""))).strip().lower()
    if role in ("tool", "function") or fields.get("tool_calls"):
        raise InputError(f"{where}: `{column}` has tool calls, which a prompt cannot hold; write them as text")
    require(role in _ROLES, f"{where}: a message of `{column}` has the role {role!r}; use system, user or assistant")
    content = fields.get("content", fields.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    require(
        all(isinstance(text, str) for text in texts),
        f"{where}: a message of `{column}` has a `content` that is not text; a table's prompts hold only text",
    )
    return Message(_ROLES[role], encodable("\n".join(map(str, texts))))
