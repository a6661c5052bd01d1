"""Whether a replayed harness asks what it asked when its calls were recorded.

No two runs of a real harness send the same text. So a request counts as the recorded one if the two differ only in
readings of the clock and in ids that are drawn for each run:

    recorded   Chunk ID: 5f1c2a  Wall time: 0.0512 seconds   -rw-r--r-- 1 root root 12 Jan  1 08:00 a.txt
    present    Chunk ID: 90be77  Wall time: 0.0498 seconds   -rw-r--r-- 1 root root 12 Jan  1 08:07 a.txt

A reply that quotes such a value was an answer to the old text only, so it is not given again once the value has
changed. The comparison never decides what the model is shown: a new call's prompt always has the present text.
"""

import os
import re
from collections.abc import Collection, Sequence

from clawtree.core.records.messages import Message

_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_VARYING = re.compile(
    "("
    + "|".join(
        [
            r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            rf"\b{_WEEKDAY}\d{{4}}[-/]\d\d[-/]\d\d(?!\d)",
            rf"\b{_WEEKDAY}(?:{_MONTH}  ?\d\d?|\d\d? {_MONTH} \d{{4}})\b",
            r"(?<![\d:])[0-2]?\d:[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9})?)?(?: [AP]M)?(?!:?\d)",
            r"(?<![\d.])\d{1,9}(?:\.\d{1,9})?(?= ?(?:ms|s|secs?|seconds?)\b)",
            r"(?<=Chunk ID: )[0-9a-f]{1,16}",  # Codex draws one for each command's output.
        ]
    )
    + ")"
)
_SHORTEST_QUOTE = 3
_SHOWN_CHARACTERS = 60


def difference(recorded: Sequence[Message], present: Sequence[Message], call_ids: Collection[str]) -> str:
    """Say how a request's new messages differ from the recorded ones, or return "" if they count as the same.

    `call_ids` are those of the record's tool calls. Any other id is the harness's own, and may change.
    """
    if [message.role for message in recorded] != [message.role for message in present]:
        return f"its new messages are {_roles(present)}, and the record has {_roles(recorded)}"
    for old, new in zip(recorded, present, strict=True):
        if old.tool_call_id in call_ids and old.tool_call_id != new.tool_call_id:
            return "it has the result of another tool call"
        if old.images != new.images:
            return f"a {old.role} message has other images"
        old_text = _text_of(old)
        new_text = _text_of(new)
        if old_text != new_text and _VARYING.split(old_text)[::2] != _VARYING.split(new_text)[::2]:
            return f"a {old.role} message has {_contrast(old_text, new_text)}"
    return ""


def changed_values(recorded: Sequence[Message], present: Sequence[Message]) -> set[str]:
    """Return the times and ids in the recorded messages that read otherwise in the present, alike ones."""
    changed: set[str] = set()
    for old, new in zip(map(_text_of, recorded), map(_text_of, present), strict=True):
        if old != new:
            pairs = zip(_VARYING.findall(old), _VARYING.findall(new), strict=True)
            changed.update(value for value, now in pairs if value != now and len(value) >= _SHORTEST_QUOTE)
    return changed


def quoted_value(reply: Message, values: Collection[str]) -> str | None:
    """Return one of the values that a reply's text or tool calls hold, other than as a part of a longer number."""
    text = _text_of(reply)
    found = (value for value in sorted(values) if value in text)
    return next((value for value in found if re.search(rf"(?<![\d.]){re.escape(value)}(?!\d)", text)), None)


def _text_of(message: Message) -> str:
    return "\n".join([message.content, *(f"{call.name} {call.arguments}" for call in message.tool_calls)])


def _roles(messages: Sequence[Message]) -> str:
    return f"[{', '.join(message.role for message in messages)}]"


def _contrast(old: str, new: str) -> str:
    """Quote both texts from the start of the first word in which they differ, their times and ids aside."""
    old = _VARYING.sub("*", old)
    new = _VARYING.sub("*", new)
    same = os.path.commonprefix([old, new])  # noqa: RUF071
    start = max(same.rfind(" ") + 1, same.rfind("\n") + 1, len(same) - _SHOWN_CHARACTERS // 2)
    end = start + _SHOWN_CHARACTERS
    return f"{new[start:end]!r} where the record has {old[start:end]!r}"
