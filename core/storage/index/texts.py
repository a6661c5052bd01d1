"""A rollout's text by kind, as the search sees it, and a search's words as a query."""

import re
from collections.abc import Iterator
from typing import Literal, get_args

from clawtree.core.errors import require
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, Rollout

Kind = Literal["prompts", "replies", "results", "checker"]
KINDS: tuple[Kind, ...] = get_args(Kind)
MAX_WORDS = 32
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
"""The scripts that put no spaces between words. Each of their characters counts as a word."""
_UNSPACED_CHARACTER = re.compile(f"([{_UNSPACED}])")
_WORD = re.compile(f"(?=[^\\W_])[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_WORD_EDGE = f"(?!(?<=[^\\W_{_UNSPACED}])[^\\W_{_UNSPACED}])"
_ASKS_FOR_FENCES = re.compile(r"```\w*bash")
_JSON_SPACE = re.compile(r"\\[\\ntr]")


def takes_fenced_commands(rollout: Rollout) -> bool:
    """Return whether a rollout's harness runs the fenced commands in a reply, as its prompt then says."""
    if not rollout.calls or any(message.tool_calls for call in rollout.calls for message in call.messages):
        return False
    opening = rollout.calls[0].messages[:-1]
    return any(message.role == "system" and _ASKS_FOR_FENCES.search(message.content) for message in opening)


def answers_fence(rollout: Rollout, call: Call) -> bool:
    """Return whether a call goes on from a reply with a fenced block, so that its first message may be the output."""
    if call.parent is None or call.messages[0].role != "user":
        return False
    return any(reply.content.count("```") > 1 for reply in rollout.calls[call.parent].messages[-1:])


def messages_by_kind(rollout: Rollout) -> Iterator[list[tuple[Kind, Message]]]:
    """Yield each call's messages with their kinds. A harness without tools sends its results as the user."""
    is_fenced = takes_fenced_commands(rollout)
    for call in rollout.calls:
        kinds = [_kind(message) for message in call.messages]
        if kinds and is_fenced and answers_fence(rollout, call):
            kinds[0] = "results"
        yield list(zip(kinds, call.messages, strict=True))


def texts_of(rollout: Rollout) -> Iterator[tuple[Kind, str]]:
    """Yield all of a rollout's texts."""
    for messages in messages_by_kind(rollout):
        for kind, message in messages:
            calls = (f"{call.name} {_JSON_SPACE.sub(' ', call.arguments)}" for call in message.tool_calls)
            yield kind, "\n".join(filter(None, [message.reasoning, message.content, *calls]))
    for message in rollout.last_messages:
        yield "results", message.content
    for text in (rollout.checker_output, rollout.notes, rollout.detail):
        yield "checker", text


def spaced(text: str) -> str:
    """Return a text in which SQLite finds the same words as `words_of` does."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \1 ", text)


def words_of(search: str) -> list[str]:
    words = _WORD.findall(search)
    require(words, f"“{search[:40]}” has no letter or digit, and the search ignores punctuation; add a word")
    require(len(words) <= MAX_WORDS, f"the search has {len(words)} words; give at most {MAX_WORDS}")
    return words


def match_query(search: str, kind: str | None) -> str:
    """Return the FTS5 query for a search's words in their order. With a `*` at the end, the last may go on."""
    phrase = f'"{" ".join(words_of(search))}"{"*" * search.rstrip().endswith("*")}'
    return f"{kind}: {phrase}" if kind else phrase


def match_pattern(search: str) -> re.Pattern[str]:
    """Return a pattern that finds in a text what `match_query` finds in the index."""
    phrase = f"{_WORD_EDGE}[\\W_]*".join(words_of(search))
    return re.compile(_WORD_EDGE + phrase + ("" if search.rstrip().endswith("*") else _WORD_EDGE), re.IGNORECASE)


def _kind(message: Message) -> Kind:
    if message.role == "assistant":
        return "replies"
    return "results" if message.role == "tool" else "prompts"
