"""The `simulated_user` of a ClawGym folder."""

from pathlib import Path
from typing import Any

from clawtree.bench.dynamic.scripted_answers import scripted_answers
from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.bench.tasks.task import Answer, SimulatedUser
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, count, items, strict_table, text, texts

_USER_FIELDS = ("answers", "brief", "otherwise", "max_replies", "questions")


def read_user(path: Path, entry: Entry, entry_fields: Fields) -> SimulatedUser | None:
    """Read a task's simulated user, if it has one. Its script must answer the solution's `questions`."""
    if "simulated_user" not in entry_fields:
        return None
    require(entry.version >= 2, f'{path} has a `simulated_user`; add "format_version": 2')
    fields = strict_table(path, "`simulated_user`", entry_fields["simulated_user"], _USER_FIELDS)
    where = f"{path}: `simulated_user`"
    listed = enumerate(items(where, "`answers`", fields.get("answers")), 1)
    answers = tuple(_read_answer(path, position, each) for position, each in listed)
    brief = _optional_text(where, fields, "brief")
    otherwise = _optional_text(where, fields, "otherwise")
    require(answers or brief or otherwise, f"{where} has nothing to say; give it `answers` or a `brief`")
    require(not (brief and otherwise), f"{where} has a `brief`, so `otherwise` would never be said; keep one")
    max_replies = count(where, fields, "max_replies", 5)
    questions = texts(where, fields, "questions")
    require(len(questions) <= max_replies, f"{where} has more `questions` than `max_replies`; raise that")
    for question in questions:
        answered = brief or scripted_answers(answers, question)
        require(answered, f"{where} has no answer to {question!r}; give it a question mark and a word of a `match`")
    return SimulatedUser(answers, brief=brief, otherwise=otherwise, max_replies=max_replies, questions=questions)


def _read_answer(path: Path, position: int, value: Any) -> Answer:
    fields = strict_table(path, f"answer {position}", value, ("match", "say"))
    where = f"{path}: answer {position}"
    match = texts(where, fields, "match")
    require(match, f"{where} has no `match`; give the words of the questions that it answers")
    return Answer(match, text(where, fields, "say", "the answer").strip())


def _optional_text(where: str, fields: Fields, key: str) -> str:
    return text(where, fields, key, "it").strip() if fields.get(key) else ""
