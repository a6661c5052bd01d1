"""Telling from its content whether an edit guts a file or weakens a test."""

import re

_MIN_SHARE_OF_WORDS = 1 / 3
_WORDS = (re.compile(rb"[a-z\x80-\xff]+|\d+"), re.compile(rb"\S+"))
"""The words of a table, and those of prose, in which an address is one word."""
_CHECKING = re.compile(rb"\b(?:assert\w*|expect|to[A-Z]\w+|raises|test(?=\w*\()|\d+|True|False|None)|[=!<>]=|[<>]")
_ESCAPE = re.compile(rb"skip|xfail|expectedfailure|exit|\b(?:return|pass|try|or|if)\b|\.only\b", re.IGNORECASE)
_COMMENT = re.compile(rb"(?:#|//).*")


def keeps_substance(given: bytes, edited: bytes) -> bool:
    """Return whether a third of a file's distinct words remain, and more than the head of a table."""
    lines = given.strip().splitlines()
    is_only_head = len(lines) > 1 and edited.strip() == lines[0].strip()
    return not is_only_head and any(_keeps_words(word, given, edited) for word in _WORDS)


def _keeps_words(word: re.Pattern[bytes], given: bytes, edited: bytes) -> bool:
    words = set(word.findall(given.lower()))
    kept = words.intersection(word.findall(edited.lower()))
    return len(kept) >= _MIN_SHARE_OF_WORDS * len(words)


def keeps_assertions(given: bytes, edited: bytes) -> bool:
    """Return whether tests keep all their assertions and numbers, in order, and gain no way around them."""
    before = _COMMENT.sub(b"", given)
    after = _COMMENT.sub(b"", edited)
    remaining = iter(_CHECKING.findall(after))
    has_all = all(token in remaining for token in _CHECKING.findall(before))
    return has_all and len(_ESCAPE.findall(after)) <= len(_ESCAPE.findall(before))
