"""Which of a simulated user's scripted answers a message asks for."""

import re
import unicodedata
from collections.abc import Sequence

from clawtree.bench.tasks.task import Answer

_QUESTION_MARK = re.compile(r"[?\u061f](?![a-z0-9_]+=)")
"""A question mark, other than the one that starts a URL's query."""


def is_question(message: str) -> bool:
    return bool(_QUESTION_MARK.search(_plain(message)))


def scripted_answers(answers: Sequence[Answer], message: str) -> list[Answer]:
    """Return every answer that a question matches, in any letter case. Other messages match none."""
    plain = _plain(message) if is_question(message) else ""
    return [answer for answer in answers if any(_plain(words) in plain for words in answer.match)]


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
