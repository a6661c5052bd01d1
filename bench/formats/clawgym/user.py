"""The `simulated_user` of a ClawGym folder."""

from pathlib import Path
from typing import Any

from clawtree.bench.dynamic.script import scripted_answers
from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.bench.tasks.task import Answer, SimulatedUser
from clawtree.core.errors import require
from clawtree.core.reading.fields import Fields, count, items, strict_table, text, texts

_USER_FIELDS = ("answers", "brief", "otherwise", "max_replies", "questions")


def read_user(path: Path, entry: Entry, entry_fields: Fields) -> SimulatedUser | None:
    if "simulated_user" not in entry_fields:
        return None
    require(entry.version >= 2, f'{path} has a `simulated_user`; add "format_version": 2')
    fields = strict_table(path, "`simulated_user`", entry_fields["simulated_user"], _USER_FIELDS)
    where = f"{path}: `simulated_user`"
    listed = enumerate(items(where, "`answers`", fields.get("answers")), 1)
    answers = tuple(_read_answer(path, position, each) for position, each in listed)
    brief, otherwise = (
        text(where, fields, key, "it").strip() if fields.get(key) else "" for key in ("brief", "otherwise")
    )
    require(answers or brief or otherwise, f"{where} has nothing to say; give it `answers` or a `brief`")
    require(not (brief and otherwise), f"{where} has a `brief`, so `otherwise` would never be said; keep one")
    max_replies, questions = count(where, fields, "max_replies", 5), texts(where, fields, "questions")
    require(len(questions) <= max_replies, f"{where} has more `questions` than `max_replies`; raise that")
    for question in () if brief else questions:
        answered = scripted_answers(answers, question)
        require(answered, f"{where} has no answer to {question!r}; give it a question mark and a word of a `match`")
    return SimulatedUser(answers, brief, otherwise, max_replies, questions)


def _read_answer(path: Path, position: int, value: Any) -> Answer:
    fields, where = strict_table(path, f"answer {position}", value, ("match", "say")), f"{path}: answer {position}"
    match = texts(where, fields, "match")
    require(match, f"{where} has no `match`; give the words of the questions that it answers")
    return Answer(match, text(where, fields, "say", "the answer").strip())
