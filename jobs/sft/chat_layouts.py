"""Reading a row in any of the usual layouts as a list of turns and its tools.

    Layout              Columns                                      Trained
    OpenAI, ShareGPT    `messages`, or `conversations`               Every reply
    Alpaca              `instruction`, `input`, `output`, `history`  Every reply, as in LLaMA-Factory
    Prompt, completion  `prompt`, `completion`, as texts or turns    The completion alone, as in TRL

A column that only describes the row, such as an id or a score, is passed over. Beside a list of messages so is an
unknown one. Beside a prompt that is text it may hold what the reply depends on, and is refused.

Line breaks join a prompt, its inputs and its choices. Texts become a user's message and a reply in the student's chat
template, where TRL would join them with no template. Beside a `response`, an `answer` is only the result, and is not
trained. A reply that opens a conversation has no prompt, and is only context.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from clawtree.bench.formats.unread import misspelling_of
from clawtree.core.errors import InputError, require
from clawtree.core.records.messages import Tool
from clawtree.core.strings import abbreviate
from clawtree.jobs.sft.chat_choices import choice_lines, is_bare_position
from clawtree.jobs.sft.chat_columns import ColumnError, describes, leave_out, require_column
from clawtree.jobs.sft.chat_messages import THINKING_FIELDS, Turn, read_turns
from clawtree.jobs.sft.chat_rows import is_empty, nested, objects, stated
from clawtree.proxy.dialects.fields import Json, tool_from

FORMAT_VERSION = 2
_CONVERSATIONS = ("messages", "conversations", "conversation")
_PROMPTS = ("instruction", "prompt", "query", "question")
_INPUTS = ("input", "context")
_REPLIES = ("completion", "output", "response")
_SYSTEMS = ("system", "system_prompt", "system_message")
_TOOLS = ("tools", "functions")
_READ = (
    *_CONVERSATIONS,
    *_PROMPTS,
    *_INPUTS,
    *_REPLIES,
    *_SYSTEMS,
    *_TOOLS,
    *THINKING_FIELDS,
    "history",
    "images",
    "image",
)
_PASSAGES = (*_INPUTS, "passage")
_CHOICES = ("choices", "options")
_TEXTS = (*_PROMPTS, *_PASSAGES, *_REPLIES, "answer")
_CHECKED = ("clawtree", "label", "weight", "kto_tag", "chosen", "rejected")
"""The columns that `_refuse_unread` lets pass only where they change nothing."""
_SET_LABELS = ("title", "task", "turn", "skip_prompt_formatting")
_KNOWN_BESIDE_TEXT = {*_READ, *_TEXTS, *_CHOICES, *_CHECKED, *_SET_LABELS}
_REFUSED = {
    r"kto_tag|(chosen|rejected)_(response|messages)": "is for preference training",
    r"videos?|audios?|objects|documents": "cannot be shown to the model",
    r"(\w+_)?image_(path|url|file)s?|imgs?": "is not read: call it `images` with sft.columns={column}:images",
    r"input_ids|labels": "holds another tokenizer's ids",
    r"(\w+_)?masks?|(loss|sample)_(weight|scale)s?|weights?|train\w*_on_\w+|roles_to_train": (
        "is not read for a whole row: give each message a `weight` of 0 or 1"
    ),
    r"chat_template(_kwargs)?|enable_thinking|response_format": "is not read: prompts are built as in the proxy",
}
_LISTS_MESSAGES = re.compile(r'\s*\[\s*\{\s*"(role|content)"')
_THINKING_MODES = ("on", "off", "low", "medium", "high")
"""The values with which a column of thinking only says how the reply was made."""
_TOOL_FIELDS = ("type", "name", "description", "parameters", "input_schema", "strict", "return")
"""The fields that a tool may have. The last two reach no prompt that the proxy builds either."""


def turns_of(row: Json) -> list[Turn]:
    """Return the row's whole conversation, with its system prompt and its masks."""
    _refuse_unread(row)
    row = row | {key: _decoded(row[key]) for key in _TEXTS if key in row}
    turns = _conversation(row)
    if turns:
        _add_reply(row, turns)
    else:
        turns = _exchange(row)
    _add_thinking(row, turns)
    return _with_system(row, turns)


def tools_of(row: Json) -> list[Tool]:
    return [_tool(tool) for tool in objects(_agreed(row, _TOOLS), "`tools`")]


def _refuse_unread(row: Json) -> None:
    """Refuse a row with a column that would change the training, and is not read."""
    version = stated(row.get("clawtree", {}), "`clawtree`").get("version", 1)
    require(version in range(1, FORMAT_VERSION + 1), f"it has format version {version}, which needs a newer Clawtree")
    for key, value in row.items():
        is_neutral = is_empty(value) or (value == 1 and key in ("weight", "kto_tag"))
        reason = None if is_neutral else _objection(key)
        if reason:
            raise ColumnError(f"the column `{key}` {reason}; or else {leave_out(key)}")
    require(row.get("label") is not False, "`label` marks it as a bad example, which `sft` would imitate")
    if row.get("chosen") or row.get("rejected"):
        is_chosen = "chosen" in row and any(row.get(key) == row["chosen"] for key in (*_CONVERSATIONS, *_REPLIES))
        require_column(
            is_chosen,
            "`chosen` and `rejected` are for preference training; to imitate the chosen one, "
            "add sft.columns=chosen:completion,rejected:ignore, or chosen:messages if it holds the prompt too",
        )


@lru_cache(maxsize=1024)
def _objection(column: str) -> str | None:
    """Return why a column cannot be passed over, or `None` if it can."""
    if column in _READ:
        return None
    for pattern, reason in _REFUSED.items():
        if re.fullmatch(pattern, column):
            return reason.format(column=column)
    if meant := misspelling_of(column, frozenset(_READ)):
        return f"is not read: call it `{meant}` with sft.columns={column}:{meant}"
    return None


def _decoded(value: Any) -> Any:
    """Return the messages that a table has stored as JSON text, a number or a truth value as text, or else `value`."""
    if isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, str) and _LISTS_MESSAGES.match(value):
        with suppress(InputError):
            listed = objects(value, "it")
            if all("role" in each and "content" in each for each in listed):
                return listed
    return value


def _conversation(row: Json) -> list[Turn]:
    """Return the turns of a row that lists them. Some sets have them in two layouts, which must then agree."""
    listed = {key: read_turns(row[key], f"`{key}`") for key in _CONVERSATIONS if row.get(key)}
    replies = [[turn.message.content for turn in turns if turn.is_reply] for turns in listed.values()]
    for key, own in zip(listed, replies, strict=True):
        require_column(own == replies[0], f"`{next(iter(listed))}` and `{key}` differ; {leave_out(key)}")
    require_column(
        not (listed and row.get("history")),
        f"`history` is read only beside an `instruction` or a `prompt`; {leave_out('history')}",
    )
    return next(iter(listed.values()), [])


def _add_reply(row: Json, turns: list[Turn]) -> None:
    """Complete a conversation whose last reply has a column of its own."""
    for key in _REPLIES:
        if row.get(key):
            completion = _as_turns(row[key], key, "assistant")
            if turns[-1].is_reply:
                _require_repeated(key, completion[-1].message.content, turns[-1].message.content)
            else:
                turns += completion


def _exchange(row: Json) -> list[Turn]:
    """Return the turns of a row with one column for the prompt and one for the reply."""
    prompts = [key for key in _PROMPTS if row.get(key)]
    replies = [key for key in (*_REPLIES, "answer") if key in row]
    inputs = [key for key in _PASSAGES if row.get(key)]
    choices = [key for key in _CHOICES if row.get(key)]
    require_column(
        prompts or inputs,
        f"it has {abbreviate([f'`{key}`' for key in row], 5) or 'no column'}, and no `messages`, `conversations`, "
        "`instruction` or `prompt`; say which is which, as in sft.columns=COLUMN:prompt,OTHER:completion",
    )
    asked = prompts[:1] + inputs + choices
    is_text = not isinstance(row[asked[0]], list)
    if not is_text:
        require_column(
            len(asked) == 1,
            f"`{asked[-1]}` is not read beside a `{asked[0]}` that lists messages; {leave_out(asked[-1])}",
        )
        prompt = read_turns(row[asked[0]], f"`{asked[0]}`")
        if not replies:
            return _history(row) + prompt
    else:
        prompt = _as_turns("\n".join(_text(row, key) for key in asked), asked[0], "user")
    require_column(
        replies,
        f"it has `{asked[0]}`, and no `completion`, `output` or `response`; "
        "name the reply's column with sft.columns=COLUMN:response",
    )
    require(not prompt[-1].is_reply, f"`{asked[0]}` ends in a reply, and part of a reply cannot be trained")
    completion = _as_turns(row[replies[0]], replies[0], "assistant")
    for key in prompts[1:]:
        _require_repeated(key, row[key], prompt[-1].message.content)
    for key in replies[1:]:
        if key != "answer":  # Beside a worked reply, it is the result alone.
            _require_repeated(key, row[key], completion[-1].message.content)
    if is_text:
        _refuse_unknown(row, row[asked[0]])
    for key in choices:
        _refuse_position(row, key, replies[0])
    for turn in prompt:
        turn.trained = False
    return _history(row) + prompt + completion


def _refuse_unknown(row: Json, prompt: str) -> None:
    """Refuse the columns of a flat row that the reply may depend on."""
    unknown = [key for key, value in row.items() if not (key in _KNOWN_BESIDE_TEXT or is_empty(value))]
    unknown = [key for key in unknown if not describes(key, row[key])]
    if "text" in unknown and prompt.strip() in str(row["text"]):  # Alpaca's copy of the row, in its template.
        unknown.remove("text")
    if unknown:
        first = unknown[0]
        raise ColumnError(
            f"the reply may depend on {abbreviate([f'`{key}`' for key in unknown], 10)}, which would not be read; "
            f"add sft.columns={first}:input to put it in the prompt, {first}:reasoning to train it as thinking, "
            f"{first}:response to train it as the reply, or {first}:ignore, with commas between columns"
        )


def _refuse_position(row: Json, choices: str, reply: str) -> None:
    """Refuse an answer that is a position among the choices, since some sets count from 0 and others from 1."""
    answer = row[reply]
    is_position = isinstance(answer, str) and is_bare_position(answer, row[choices])
    require_column(
        not is_position,
        f"`{reply}` is a number, which may count `{choices}` from 0 or from 1; write it as a letter, from A",
    )


def _history(row: Json) -> list[Turn]:
    pairs = nested(row.get("history"), "`history`") or []
    are_pairs = isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)
    require(are_pairs, "`history` must be a list of [prompt, reply] pairs")
    turns = []
    for prompt, reply in pairs:
        turns += _as_turns(prompt, "history", "user") + _as_turns(reply, "history", "assistant")
    return turns


def _add_thinking(row: Json, turns: list[Turn]) -> None:
    """Give a column of thinking to the last reply."""
    thinking = _agreed(row, THINKING_FIELDS)
    require_column(not isinstance(thinking, list | dict), "the column of thinking must be text; join its parts")
    if isinstance(thinking, str) and thinking.lower() not in _THINKING_MODES and turns[-1].is_reply:
        reply = turns[-1].message
        if reply.reasoning:
            require(reply.reasoning.strip() == thinking.strip(), "the last reply's thinking differs from its column")
        elif thinking.strip() not in reply.content:
            reply.reasoning = thinking


def _with_system(row: Json, turns: list[Turn]) -> list[Turn]:
    """Put a column's system prompt before the turns, unless they begin with it already."""
    system = _agreed(row, _SYSTEMS)
    if system is None:
        return turns
    require_column(isinstance(system, str), f"`system` must be text; convert it, or {leave_out('system')}")
    if turns[0].message.role != "system":
        return _as_turns(system, "system", "system") + turns
    require(turns[0].message.content.strip() == system.strip(), "`system` differs from the first message")
    return turns


def _as_turns(value: Any, key: str, role: str) -> list[Turn]:
    """Read a column that holds a text of `role`, one message, or several."""
    if isinstance(value, str):
        value = {"role": role, "content": value}
    if isinstance(value, dict):
        value = [value]
    require(value, f"`{key}` is empty")
    is_listed = isinstance(value, list) and all(isinstance(each, str | dict) for each in value)
    require_column(is_listed, f"`{key}` must be text, or a list of messages; convert that column")
    return read_turns(value, f"`{key}`")


def _text(row: Json, key: str) -> str:
    if key in _CHOICES:
        return choice_lines(key, row[key])
    require_column(isinstance(row[key], str), f"`{key}` must be text; convert it, or {leave_out(key)}")
    return row[key]


def _require_repeated(key: str, value: Any, used: str) -> None:
    """Refuse a second column for one message, unless it only repeats the text that is used."""
    repeats = isinstance(value, str) and (value.strip() in used or used.strip() in value)
    require_column(
        repeats,
        f"`{key}` differs from the column that gives the same message; "
        f"add it to a prompt that is text with sft.columns={key}:input, or {leave_out(key)}",
    )


def _agreed(row: Json, names: tuple[str, ...]) -> Any:
    """Return the value of a column that has several names, or `None`."""
    given = [name for name in names if row.get(name)]
    for other in given[1:]:
        require_column(row[other] == row[given[0]], f"`{given[0]}` and `{other}` differ; {leave_out(other)}")
    return row[given[0]] if given else None


def _tool(tool: Json) -> Tool:
    kind = tool.get("type", "function")
    require(kind == "function", f"it has a tool of the type {str(kind)[:40]}, and only functions are read")
    function = stated(tool.get("function", tool), "a tool's `function`")
    for key, value in function.items():
        require_column(
            key in _TOOL_FIELDS or is_empty(value),
            f"a tool has the field `{key}`, which no prompt would show; remove that field throughout the file",
        )
    schema = nested(_agreed(function, ("parameters", "input_schema")), "a tool's `parameters`")
    return tool_from(function | {"parameters": schema}, "parameters")
