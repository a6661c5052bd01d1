"""ClawGym's single files, JSON Lines or a JSON list, in which each task carries its inputs and its checker."""

import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.clawgym.entry import RUBRIC_FIELDS, Entry
from clawtree.bench.formats.clawgym.events import are_events
from clawtree.bench.formats.files import Folder, Tree, require_writable
from clawtree.bench.formats.format import HEAD_BYTES, FileFormat
from clawtree.bench.formats.task_ref import TaskRef, Unsupported
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, items, parse_json, strict_table, table
from clawtree.core.reading.json_records import Record, records
from clawtree.core.sandboxing import File

NAME = "clawgym-jsonl"
_STATED_ID = re.compile(r'"task_id"\s*:\s*"([ !#-\[\]-\ud7ff]+)"')
_TEMPLATE_ID = re.compile(r"^\s*id:(.*)", re.MULTILINE)
_PLAIN_HOOK = re.compile(r"python3? +([\w./-]+\.py)((?: +[\w./-]+)*)")
_CHECKER_NAME = re.compile(r"(check|test|grade|verif|eval|score)[^/]*\.(py|sh)$", re.IGNORECASE)
_USUAL_SCRIPTS = ("check.py", "test.py", "grader.py")
_FIELDS = ("hook_code", "hook_lang", "input_files", "reward_files", "data_entry_extra", "origin_template")
_FILE_FIELDS = ("file_path", "content", "file_format")
_CATEGORIES = ("category", "macro_category", "action")
_SIGNS = (("prompt", "user_query"), ("hook_code", "input_files", "reward_files", "answer", *RUBRIC_FIELDS))
"""A row that has a field from each of these groups is meant as a task."""


def holds_tasks(path: Path, head: str) -> bool:
    found = _signs_in(head)
    if any(found) and not all(found) and path.stat().st_size > HEAD_BYTES:  # The first task may outrun the head.
        _, first_task = next(records(path))
        found = _signs_in(first_task)
    return all(found)


def has_prompts(path: Path, head: str) -> bool:
    has_prompt, _ = _signs_in(head)
    return has_prompt


def are_task_columns(names: Collection[str]) -> bool:
    """Return whether a table with these columns is meant as tasks."""
    return all(any(name.lower() in group for name in names) for group in _SIGNS)


def find_tasks(path: Path) -> Iterator[TaskRef]:
    for number, (record, text) in enumerate(records(path)):
        default_id = f"task_{number:05d}"
        stated_id = _STATED_ID.search(text)  # This also names a row that cannot be parsed.
        name = stated_id[1] if stated_id else default_id
        yield TaskRef(path, NAME, name, partial(_read, record, default_id), line=record.line, number=number)


def copy(path: Path, numbers: Collection[int], target: Path) -> None:
    needed = islice(records(path), max(numbers) + 1)  # A list may have a syntax error further on.
    kept = (record.text().strip() for number, (record, _) in enumerate(needed) if number in numbers)
    with target.open("w", encoding="utf-8") as file:
        if path.suffix.lower() == ".json":
            file.write("[\n" + ",\n".join(kept) + "\n]\n")
        else:
            file.writelines(f"{json.dumps(parse_json(path, text))}\n" for text in kept)


def _signs_in(text: str) -> list[bool]:
    """Return, for each group of `_SIGNS`, whether some JSON text has one of its keys."""
    return [bool(re.search(rf'"\s*({"|".join(group)})\s*"\s*:', text, re.IGNORECASE)) for group in _SIGNS]


def _read(record: Record, default_id: str, contents: bool) -> Task:
    where = f"{record.path}, line {record.line}"
    row = parse_json(record.path, record.text(), record.line, unique=True)
    fields = table(where, "a task", row)
    extra = table(where, "`data_entry_extra`", fields.get("data_entry_extra"))
    fields = extra | fields
    written = extra | {key: value for key, value in (row or {}).items() if value is not None}
    written = {key: value for key, value in written.items() if key.lower() not in _CATEGORIES}
    entry = Entry(where, written, "prompt", _FIELDS)
    entry.metadata |= _read_categories(fields)
    events = fields.get("events")
    if fields.get("simulated_user") or (events and entry.version > 1) or are_events(events, Folder(None)):
        raise Unsupported(where, "a dynamic task in a single file", "write it as a folder")

    files = _read_files(where, entry, fields, "input_files", contents)
    reward = {name.removeprefix("reward/"): files.pop(name) for name in list(files) if name.startswith("reward/")}
    reward_files = _read_files(where, entry, fields, "reward_files", contents)
    reward |= {name.removeprefix("reward/"): file for name, file in reward_files.items()}
    checker = _read_checker(where, entry, fields, files, reward)
    entry.require_runnable(checker, reward, "give the command as `hook_code`")
    _require_mounted(where, entry, fields, files)
    require(
        checker or entry.rubric or not reward, f"{where} has files under reward/, which nothing runs; add `hook_code`"
    )
    template = _TEMPLATE_ID.search(str(fields.get("origin_template", "")))
    return entry.task((template and template[1].strip()) or default_id, files, checker)


def _read_categories(fields: Fields) -> Fields:
    labels = {key: fields[key] for key in _CATEGORIES if fields.get(key)}
    if "macro_category" in labels and "category" in labels:
        labels["subcategory"] = labels["category"]
    if labels:
        labels["category"] = labels.get("macro_category", labels.get("category", ""))
    return labels


def _require_mounted(where: str, entry: Entry, fields: Fields, files: Tree) -> None:
    """Refuse an `input_mount_dir` that the paths disagree with. In a single file it moves nothing."""
    mount = entry.path("`input_mount_dir`", fields.get("input_mount_dir") or ".")
    agree = mount == "." or not files or any(name.startswith(f"{mount}/") for name in files)
    require(agree, f"{where}: no input lies in `input_mount_dir`; begin each `file_path` with {mount}/")


def _read_files(where: str, entry: Entry, fields: Fields, key: str, contents: bool) -> Tree:
    files: Tree = {}
    texts: dict[str, str] = {}
    for item in items(where, f"`{key}`", fields.get(key)):
        file = strict_table(where, f"a file of `{key}`", item, _FILE_FIELDS)
        name = entry.path(f"`file_path` in `{key}`", file.get("file_path"))
        content = file.get("content")
        if not isinstance(content, str):
            raise InputError(f"{where}: {name} has no `content`; give it as text")
        require(texts.setdefault(name, content) == content, f"{where}: `{key}` has {name} twice; keep one")
        files[name] = File(content.encode(errors="replace") if contents else b"")
    require_writable(where, files)
    return files


def _read_checker(where: str, entry: Entry, fields: Fields, files: Tree, reward: Tree) -> Checker | None:
    """Return the checker for `hook_code`, or without a hook for a script with one of the usual names.

    If the hook is just `python3 SCRIPT ...` and that script lies among the inputs, it is moved from `files` to
    `reward`, out of the agent's sight.
    """
    hook = entry.rendered(fields.get("hook_code", ""))
    language = str(fields.get("hook_lang", "")).strip().lower()
    require(isinstance(hook, str), f"{where}: `hook_code` must be a command, as text")
    if language not in ("", "bash", "sh"):
        raise Unsupported(where, f"hook_lang {language}", "write the hook for bash")
    folder = f"{entry.workdir}/reward"
    usual = next((name for name in _USUAL_SCRIPTS if name in reward), None)
    if plain := _PLAIN_HOOK.fullmatch(hook.strip()):
        named = entry.path("the script of `hook_code`", plain[1])
        script = named.removeprefix("reward/")
        if script not in reward and script in files and not (usual and script != named):
            reward[script] = files.pop(script)
        found = script if script in reward else usual
        require(found, f"{where}: `hook_code` runs {named}, which is not among the task's files; add it")
        return Checker(["python3", f"{folder}/{found}", *plain[2].split()], folder, reward)
    for name in files:
        if _CHECKER_NAME.search(name) and re.search(rf"(?<![\w.-])(?<!reward/){re.escape(name)}\b", hook):
            raise InputError(f"{where}: `hook_code` runs {name}, which the agent could rewrite; put it under reward/")
    if hook.strip():
        script = hook.lstrip("\ufeff").replace("\r\n", "\n")
        name = "hook.sh" if "reward.sh" in reward else "reward.sh"
        return Checker(["bash", f"{folder}/{name}"], folder, reward | {name: File(script.encode(errors="replace"))})
    return Checker(["python3", f"{folder}/{usual}", entry.workdir], folder, reward) if usual else None


CLAWGYM_JSONL = FileFormat(
    name=NAME,
    suffixes={".jsonl", ".json", ".ndjson"},
    holds_tasks=holds_tasks,
    find=find_tasks,
    copy=copy,
    stands_for_folder=has_prompts,
)
