"""The steps and checks of a phone task, as the JSON values that a phone carries out."""

import re
from collections.abc import Collection
from typing import Any

from clawtree.core.devices import ENDING_KINDS
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, items, strict_table, text, texts
from clawtree.gui_agent.profiles.forms import CHOICES

TOUCHES = ("click", "double_click", "long_press")
_ACTIONS = (*TOUCHES, "drag", "swipe", "type", "keys", "button", "open", "link", "wait")
RESET_STEPS = ("run", "stop", "clear", *_ACTIONS)
SOLUTION_STEPS = (*_ACTIONS, *ENDING_KINDS)
_SUBJECTS = ("run", "screen", "app", "answer")
_COMPARISONS = ("equals", "contains", "matches")


def read_steps(where: str, fields: Fields, key: str, known: Collection[str]) -> list[Fields]:
    """Return the steps under `key`. Each has a `kind`, and a `text`, a `label` or the points `at` and `to`."""
    entries = items(where, f"`{key}`", fields.get(key))
    steps = [_step(f"{where}, {key} step {number}", entry, known) for number, entry in enumerate(entries, 1)]
    early = any(step["kind"] in ENDING_KINDS for step in steps[:-1])
    require(not early, f"{where}: `{key}` goes on after `answer` or `finish`; make that its last step")
    return steps


def read_checks(where: str, fields: Fields) -> list[Fields]:
    """Return the checks of a task's `verifier`, which may be one check or a list."""
    entries = fields.get("verifier")
    entries = [entries] if isinstance(entries, dict) else items(where, "`verifier`", entries)
    checks = [_check(f"{where}, check {number}", number, entry) for number, entry in enumerate(entries, 1)]
    require(len({check["name"] for check in checks}) == len(checks), f"{where}: two checks share a name; rename one")
    return checks


def require_shell(where: str, device: str, setup: Fields) -> None:
    """Refuse a task that needs a shell or an installer on iOS, which has neither."""
    commands = any(step["kind"] in ("run", "clear") for step in setup["reset"])
    commands = commands or any("run" in check for check in setup["checks"])
    require(
        device != "ios" or not (commands or setup["install"] or setup["push"]),
        f"{where}: iOS offers no `apk`, `files`, `run` or `clear`; install the app first, and use `stop` and `open`",
    )


def _step(where: str, entry: Any, known: Collection[str]) -> Fields:
    if isinstance(entry, str) and entry.strip().lower() in ("wait", "finish"):
        entry = {entry: ""}
    require(isinstance(entry, dict) and len(entry) == 1, f"{where} is {entry!r}; give one action, as in `button: home`")
    fields = strict_table(where, "the step", entry, known)
    ((kind, value),) = fields.items()
    if kind == "wait":
        require(not value, f"{where}: `wait` takes no value; write it several times to wait longer")
        return {"kind": kind}
    if kind == "drag":
        require(isinstance(value, list) and len(value) == 2, f"{where}: give `drag` two points, as [[X, Y], [X, Y]]")
        return {"kind": kind, "at": _point(where, value[0]), "to": _point(where, value[1])}
    if kind in TOUCHES and isinstance(value, list):
        return {"kind": kind, "at": _point(where, value)}
    if kind in TOUCHES:
        return {"kind": kind, "label": text(where, fields, kind, "a label, or a point as [X, Y],")}
    if kind in CHOICES:
        choice = str(value).strip().lower()
        if kind == "finish" and not choice:
            choice = "success"
        require(choice in CHOICES[kind], f"{where}: `{kind}` is {value!r}; use one of: {', '.join(CHOICES[kind])}")
        return {"kind": kind, "text": choice}
    return {"kind": kind, "text": text(where, fields, kind, "its value")}


def _point(where: str, value: Any) -> list[int]:
    valid = isinstance(value, list) and len(value) == 2 and all(re.fullmatch("[0-9]{1,5}", str(n)) for n in value)
    require(valid, f"{where}: {value!r} is no point; give pixels, as [X, Y]")
    return [int(number) for number in value]


def _check(where: str, number: int, entry: Any) -> Fields:
    fields = strict_table(where, "the check", entry, ("name", *_SUBJECTS, *_COMPARISONS))
    subjects = [key for key in _SUBJECTS if key in fields]
    require(len(subjects) == 1, f"{where} needs exactly one of: {', '.join(_SUBJECTS)}")
    subject = subjects[0]
    check: Fields = {"name": text(where, fields, "name", "its name") if "name" in fields else f"{subject}-{number}"}
    if subject == "answer":
        check[subject] = list(texts(where, fields, subject))
    else:
        check[subject] = text(where, fields, subject, "it")
    require(check[subject], f"{where}: `answer` is empty; list the answers that are right")
    for key in [key for key in _COMPARISONS if key in fields]:
        require(subject == "run", f"{where}: `{key}` is for the output of `run`; leave it out")
        check[key] = "" if (key, fields[key]) == ("equals", "") else text(where, fields, key, "the output")
    try:
        re.compile(check.get("matches", ""))
    except re.error as error:
        raise InputError(f"{where}: `matches` is no regular expression ({error}); correct it") from None
    return check
