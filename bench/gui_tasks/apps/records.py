"""Checking one task of an app's `tasks.json`. Each function's `where` names the task in messages."""

import json
from typing import Any

import regex  # type: ignore[import-untyped]

from clawtree.bench.formats.unread import refuse_requests
from clawtree.bench.gui_tasks.apps.app import AppTask, Criterion, Step
from clawtree.bench.gui_tasks.apps.criteria import EXTRACTS, OPS, SOURCES, WHERE_OPS
from clawtree.bench.gui_tasks.apps.paths import parse_path
from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields as read
from clawtree.core.reading.fields import Fields

_STEPS = {"tap": ("id",), "type": ("id",), "back": (), "home": (), "wait": (), "finish": (), "tap_xy": ()}
_COUNTING = ("len_eq", "len_gte", "len_lte", "count_where")
_TASK_FIELDS = ("id", "instruction", "goal", "max_steps", "seed", "init", "changes", "misses")
_CRITERION_FIELDS = (
    "name",
    "op",
    "path",
    "value",
    "value_path",
    "source",
    "weight",
    "critical",
    "extract",
    "tol",
    "project",
    "where",
)


def read_task(where: str, task: Fields, solution: Any) -> AppTask:
    refuse_requests(where, task, _TASK_FIELDS)
    goal = [_criterion(f"{where}, goal", each) for each in read.items(where, "`goal`", task.get("goal"))]
    require(any(each.get("critical", True) for each in goal), f"{where} has no `goal`; give a list of criteria")
    world = {}
    for entry in read.items(where, "`init.patch`", read.table(where, "`init`", task.get("init")).get("patch")):
        patch = read.table(where, "a patch", entry)
        world[read.text(f"{where}: a patch", patch, "path", "the place in the state")] = patch.get("value")
    misses = read.items(where, "`misses`", task.get("misses"))
    return AppTask(
        instruction=read.text(where, task, "instruction", "what the agent is to do"),
        goal=goal,
        solution=None if solution is None else _steps(f"{where}, solution", solution),
        world=world,
        changes=read.texts(where, task, "changes") if "changes" in task else None,
        misses=[_steps(f"{where}, near miss {number}", each) for number, each in enumerate(misses, 1)],
        max_steps=read.count(where, task, "max_steps", 40),
        seed=int(read.number(where, task, "seed", zero=True) or 0),
    )


def _criterion(where: str, value: Any) -> Criterion:
    criterion = read.table(where, "a criterion", value)
    where = f"{where} `{criterion['name']}`" if "name" in criterion else where
    refuse_requests(where, dict.fromkeys(criterion, True), _CRITERION_FIELDS)  # A misspelt `false` matters too.
    criterion["op"] = _choice(where, criterion, "op", OPS)
    for key, known in {"source": SOURCES, "extract": EXTRACTS}.items():
        if key in criterion:
            criterion[key] = _choice(where, criterion, key, known)
    if "project" in criterion:
        criterion["project"] = list(read.texts(where, criterion, "project"))
    for key in ("weight", "tol"):
        read.number(where, criterion, key, zero=key == "tol")
    require(isinstance(criterion.get("critical", True), bool), f"{where}: `critical` must be true or false")
    if criterion["op"] in _COUNTING and "value_path" not in criterion:
        require(read.number(where, criterion, "value", zero=True) is not None, f"{where} has no `value`; give a count")
    if criterion["op"] in WHERE_OPS:
        criterion["where"] = _criterion(f"{where}, where", criterion.get("where"))
    try:
        for path in (criterion.get("path", ""), criterion.get("value_path", ""), *criterion.get("project", ())):
            require(isinstance(path, str), f"{where}: the path {path!r} must be text")
            parse_path(path)
        if criterion["op"] == "regex":
            regex.compile(str(criterion.get("value")))
    except (ValueError, regex.error) as error:
        raise InputError(f"{where}: {error}; correct it") from None
    return criterion


def _steps(where: str, value: Any) -> list[Step]:
    steps: list[Step] = []
    for each in read.items(where, "it", value):
        step = read.table(where, "a step", each)
        step["action"] = _choice(where, step, "action", tuple(_STEPS))
        for key in _STEPS[step["action"]]:
            read.text(f"{where}: {json.dumps(each)[:100]}", step, key, "the element's data-testid")
        if step["action"] == "tap_xy":
            for key in ("x", "y"):
                step[key] = read.number(where, step, key, zero=True)
                require(step[key] is not None, f"{where}: a tap_xy has no `{key}`; give it in pixels")
        steps.append(step)
    return steps


def _choice(where: str, fields: Fields, key: str, known: tuple[str, ...]) -> str:
    word = str(fields.get(key, "")).strip().lower()
    require(word in known, f"{where}: `{key}` is {fields.get(key)!r}; use one of: {', '.join(known)}")
    return word
