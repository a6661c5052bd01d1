"""Tasks for Android, HarmonyOS or iOS: one YAML file, with the apps and files that it names beside it.

Clawtree installs the apps and copies the files before an episode, and removes neither afterwards.
"""

import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from clawtree.bench.formats.detection import find_tasks
from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.formats.unsupported_formats import PHONE_FILES
from clawtree.bench.gui_tasks.phone.steps import (
    RESET_STEPS,
    SOLUTION_STEPS,
    read_checks,
    read_steps,
    require_shell,
)
from clawtree.bench.tasks.task import About, Need, Task, device_task, needs_of
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, count, items, strict_table, text, texts
from clawtree.core.reading.json_records import peek_text
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.sandboxing import File

NAME = "phone_tasks"
VERSION = 1
DEVICES = ("android", "harmony", "ios")
SHIPPED = {"contacts": Path(__file__).with_name("contacts.yaml")}
"""The files that `tasks=phone:NAME` stands for."""
_SUFFIXES = (".yaml", ".yml")
_VERSION_LINE = re.compile(rf"^[\"']?{NAME}[\"']?\s*:", re.IGNORECASE | re.MULTILINE)
_SHARED_KEYS = ("apk", "files", "reset", "max_steps", "category")
_TASK_KEYS = ("id", "goal", "verifier", "judged", "solution")


def recognises(path: Path) -> bool:
    """Return whether a path holds phone tasks.

    A folder that also holds text tasks is left to their reader to refuse.
    """
    try:
        if path.is_dir():
            return bool(_task_file_in(path)) and all(ref.path.name.lower() in PHONE_FILES for ref in find_tasks(path))
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            return False
        return path.stem.lower() == NAME or bool(_VERSION_LINE.search(peek_text(path, 1 << 20)))
    except OSError:
        return False


def load(name: str, argument: str, seed: int, limit: int | None) -> "PhoneTasks":
    """Return a shipped set, such as `phone:contacts`."""
    known = ", ".join(f"{name}:{each}" for each in SHIPPED)
    require(argument.lower() in SHIPPED, f"tasks={name}:{argument} is not known; give a YAML file, or one of: {known}")
    return PhoneTasks(SHIPPED[argument.lower()], limit)


def read(path: Path, seed: int, limit: int | None) -> "PhoneTasks":
    return PhoneTasks(_task_file_in(path) or path, limit)


class PhoneTasks:
    """The `TaskSet` of one YAML file. A task's apps and files are read only when it is asked for."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self._path = path.absolute()
        top = strict_table(path, "the file", read_plain_yaml(path), (NAME, "device", "tasks", *_SHARED_KEYS))
        require(
            isinstance(top.get(NAME), str) and top[NAME], f"{path} has no version; begin it with `{NAME}: {VERSION}`"
        )
        require(top[NAME] == str(VERSION), f"{path} has version {top[NAME]}, not {VERSION}; upgrade Clawtree")
        self._kind = str(top.get("device", "android")).strip().lower()
        require(self._kind in DEVICES, f"{path}: `device` is {top.get('device')!r}; use one of: {', '.join(DEVICES)}")
        entries = items(path, "`tasks`", top.get("tasks"))
        require(entries, f"{path} holds no task; list them under `tasks`")
        self._tasks: list[Task] = []
        self.needs: dict[Need, str] = {}
        seen = set()
        for number, entry in enumerate(entries[:limit], 1):
            task = self._read_task(f"{path}, task {number}", top, entry)
            require(task.id not in seen, f"{path}, task {number}: the id `{task.id}` is taken; give it another")
            seen.add(task.id)
            self._tasks.append(task)
            self.needs = needs_of(task, f"{path}, task {task.id}") | self.needs

    def about(self, index: int) -> About:
        task = self._tasks[index]
        return About(task.id, str(self._path), "phone", task.metadata["category"], task.prompt)

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: int) -> Task:
        task = self._tasks[index]
        assert task.device
        files = {name: self._file(self._path, name, contents=True) for name in task.device.files}
        return replace(task, device=replace(task.device, files=files))

    def _read_task(self, where: str, top: Fields, entry: Any) -> Task:
        """Check one entry of `tasks`. The top-level apps, files and reset steps come before the task's own."""
        own = strict_table(where, "the task", entry, (*_TASK_KEYS, *_SHARED_KEYS))
        scopes = [(str(self._path), top), (where, own)]
        setup: dict[str, Any] = {
            "install": [name for place, fields in scopes for name in texts(place, fields, "apk")],
            "push": {to: name for place, fields in scopes for to, name in _pushed(place, fields).items()},
            "reset": [step for place, fields in scopes for step in read_steps(place, fields, "reset", RESET_STEPS)],
            "checks": read_checks(where, own),
            "solution": read_steps(where, own, "solution", SOLUTION_STEPS),
        }
        judged = str(own.get("judged", "false")).lower()
        require(judged in ("true", "false", "yes", "no"), f"{where}: `judged` is {judged!r}; give true or false")
        is_judged = judged in ("true", "yes")
        require(is_judged != bool(setup["checks"]), f"{where} needs a `verifier` or `judged: true`; give one of them")
        require_shell(where, self._kind, setup)
        file_names = [*setup["install"], *setup["push"].values()]
        files = {name: self._file(where, name, contents=False) for name in file_names}
        default_steps = count(self._path, top, "max_steps", 0)
        device = DeviceTask(
            kind=self._kind,
            setup=setup,
            files=files,
            max_steps=count(where, own, "max_steps", default_steps) or None,
            judged=is_judged,
            resets=bool(setup["reset"]),
        )
        name = text(where, own, "id", "its name").strip()
        goal = text(where, own, "goal", "what to do").strip()
        return device_task(name, goal, device, str((top | own).get("category", "")))

    def _file(self, where: object, name: str, *, contents: bool) -> File:
        path = self._path.parent / name
        try:
            if contents:
                return _cached_file(self._path.parent, path, os.stat(path).st_mtime_ns)
            return TaskFiles(self._path.parent, contents=False).file(path)
        except (OSError, ValueError):
            raise InputError(f"{where}: {name} cannot be read; put it in {self._path.parent}") from None


@lru_cache(maxsize=8)
def _cached_file(root: Path, path: Path, modified: int) -> File:
    """Read a file once for each modification time, since a set's tasks tend to share one large app."""
    return TaskFiles(root, contents=True).file(path)


def _task_file_in(path: Path) -> Path | None:
    folder = Folder(path)
    return next(filter(None, map(folder.find, PHONE_FILES)), None)


def _pushed(where: str, fields: Fields) -> dict[str, str]:
    """Return the `files` field, which maps paths on the phone to local files."""
    files = fields.get("files") or {}
    valid = isinstance(files, dict) and all(to.startswith("/") and isinstance(name, str) for to, name in files.items())
    require(valid, f"{where}: `files` is {files!r}; give each as `/path/on/the/phone: local-file`")
    return files
