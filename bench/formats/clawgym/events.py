"""Reading and checking the `events` of a ClawGym folder."""

import re
from collections.abc import Callable
from graphlib import CycleError
from pathlib import Path
from typing import Any

from clawtree.bench.dynamic.after_events import in_order
from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.tasks.task import Event, Task, Trigger
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, count, items, strict_table, text, texts
from clawtree.core.strings import closest_match

_EVENT_FIELDS = ("id", "when", "after", "optional", "message", "remove", "rules", "drops")
_TRIGGER_FIELDS = ("turn", "exists", "contains", "missing", "changed")
_PARTS = ("input_files", "reward", "solution")


def read_events(
    where: Path,
    entry: Entry,
    fields: Fields,
    top: Path | None,
    disk: TaskFiles,
    with_files: Callable[[Event, Folder], Event],
) -> tuple[Event, ...]:
    """Read a task's events. `top` is its `events/` folder, and `with_files` adds an event's own files to it."""
    listed = fields.get("events")
    if entry.version < 2:  # In version 1, `events` may be any other data.
        require(not are_events(listed, Folder(top)), f'{where} has `events`; add "format_version": 2')
        return ()
    events = [_read_event(where, entry, n, each) for n, each in enumerate(items(where, "`events`", listed), 1)]
    ids = [event.id for event in events]
    folders = Folder(top and disk.within(top))
    for name in _subfolders(folders):
        require(name.lower() in ids, f"{top}/{name} belongs to no event; add one with that `id`, or remove it")
    complete = []
    for event in events:
        require(ids.count(event.id) == 1, f"{where}: two events have the id {event.id}; rename one")
        path = folders.find(event.id)
        own = Folder(path and disk.within(path))
        for name in _subfolders(own):
            require(name.lower() in _PARTS, f"{path}/{name} is not read; did you mean {closest_match(name, _PARTS)}/?")
        event = with_files(event, own)
        complete.append(event)
        require(event.checker or "reward" not in own, f"{own.find('reward')} has no reward.sh or check.py; add one")
    return tuple(complete)


def require_sound_events(where: Path, task: Task) -> None:
    """Refuse events that do nothing, refer to something unknown, or wait for each other in a cycle."""
    ids = [event.id for event in task.events]
    rubrics = [task.rubric, *(event.rubric for event in task.events)]
    criteria = {f"rubric/{criterion.name}".lower() for rubric in rubrics for criterion in rubric}
    for event in task.events:
        own = f"{where}: event {event.id}"
        for name in event.after:
            require(
                name in ids, f"{own} comes after {name}, which is no event; did you mean {closest_match(name, ids)}?"
            )
        for name in event.drops:
            known = name.lower() in criteria if name.lower().startswith("rubric/") else task.checker
            require(known, f"{own} drops {name}, which the task does not have; correct the name")
        require(event.message or event.files or event.remove, f"{own} does nothing; give it a `message`, or files")
        require(task.checker or not event.checker, f"{own} has a checker, and the task has none; add reward/ to it")
    try:
        in_order(task.events)
    except CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise InputError(f"{where}: the events form a cycle, {cycle}; take one out of its `after`") from None


def are_events(listed: Any, folders: Folder) -> bool:
    """Tell a dynamic task's `events` from other data of that name."""
    return isinstance(listed, list) and any(_looks_like_event(each, folders) for each in listed)


def _looks_like_event(value: Any, folders: Folder) -> bool:
    fields = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    acts = "message" in fields or "remove" in fields or str(fields.get("id")).lower() in folders
    return acts and "id" in fields and fields.keys() <= set(_EVENT_FIELDS)


def _subfolders(folder: Folder) -> list[str]:
    visible = (name for name in folder.names if not name.startswith((".", "__")))
    return [name for name in visible if folder.path and (folder.path / name).is_dir()]


def _read_event(path: Path, entry: Entry, position: int, value: Any) -> Event:
    fields = strict_table(path, f"event {position}", value, _EVENT_FIELDS)
    name = text(f"{path}: event {position}", fields, "id", "its name").strip().lower()
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name) and name != "reward"
    require(plain, f"{path}: {name!r} cannot be an event's id; use up to 64 letters, digits, - and _, and not `reward`")
    where = f"{path}: event {name}"
    when = _read_trigger(where, entry, name, fields.get("when"))
    optional = fields.get("optional", False)
    require(isinstance(optional, bool), f"{where}: `optional` is {optional!r}; give true or false")
    require(when or not optional, f"{where} is optional and has no `when`, so it would never fire; add one")
    return Event(
        name,
        when,
        after=tuple(each.lower() for each in texts(where, fields, "after")),
        optional=optional,
        message=text(where, fields, "message", "what the user says").strip() if fields.get("message") else "",
        remove=tuple(_path(entry, f"`remove` of event {name}", each) for each in texts(where, fields, "remove")),
        rubric=entry.event_rules(name, fields.get("rules")),
        drops=texts(where, fields, "drops"),
    )


def _read_trigger(where: str, entry: Entry, event: str, value: Any) -> Trigger | None:
    fields = strict_table(where, "`when`", value, _TRIGGER_FIELDS)
    if not fields:
        return None

    def path_in(key: str) -> str | None:
        return _path(entry, f"`{key}` of event {event}", fields[key]) if key in fields else None

    exists = path_in("exists")
    missing = path_in("missing")
    changed = path_in("changed")
    require(exists or "contains" not in fields, f"{where}: `contains` needs a file; name it in `exists`")
    require(not exists or exists != missing, f"{where}: {exists} cannot both exist and be missing; keep one")
    contains = text(where, fields, "contains", "what to look for") if "contains" in fields else None
    return Trigger(
        turn=count(where, fields, "turn", 1), exists=exists, contains=contains, missing=missing, changed=changed
    )


def _path(entry: Entry, name: str, value: Any) -> str:
    path = entry.path(name, value)
    require(path != ".", f"{entry.where}: {name} is the whole workspace; name something in it")
    return path
