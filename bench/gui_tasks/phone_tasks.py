"""A user's tasks for Android, HarmonyOS or iOS: one YAML file, with the apps and files that it names beside it."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from clawtree.bench.formats.detection import PHONE_FILES, find_places
from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.gui_tasks.phone_tasks_steps import (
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
from clawtree.core.reading.json_records import encoding_of
from clawtree.core.reading.plain_yaml import read_plain_yaml
from clawtree.core.sandboxing import File

NAME = "phone_tasks"
VERSION = 1
DEVICES = ("android", "harmony", "ios")
_SUFFIXES = (".yaml", ".yml")
_MARK = re.compile(rf"^[\ufeff\"']?{NAME}[\"']?\s*:", re.IGNORECASE | re.MULTILINE)
_SHARED = ("apk", "files", "reset", "max_steps", "category")
_OWN = ("id", "goal", "verifier", "judged", "solution")


def recognises(path: Path) -> bool:
    """No text format lies in a YAML file, and a folder that holds text tasks too is left to their reader to refuse."""
    try:
        if path.is_dir():
            return bool(_file_in(path)) and all(place.path.name.lower() in PHONE_FILES for place in find_places(path))
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(1 << 20)
    except OSError:
        return False
    return path.stem.lower() == NAME or bool(
        _MARK.search(head.decode(encoding_of(head), "replace").replace("\r", "\n"))
    )


def read(path: Path, seed: int, limit: int | None) -> "PhoneTasks":
    return PhoneTasks(_file_in(path) or path, limit)


class PhoneTasks:
    def __init__(self, path: Path, limit: int | None = None) -> None:
        self._path = path.absolute()
        top = strict_table(path, "the file", read_plain_yaml(path), (NAME, "device", "tasks", *_SHARED))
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
        own = strict_table(where, "the task", entry, (*_OWN, *_SHARED))
        both = [(str(self._path), top), (where, own)]
        setup: dict[str, Any] = {
            "install": [name for place, fields in both for name in texts(place, fields, "apk")],
            "push": {to: name for place, fields in both for to, name in _pushed(place, fields).items()},
            "reset": [step for place, fields in both for step in read_steps(place, fields, "reset", RESET_STEPS)],
            "checks": read_checks(where, own),
            "solution": read_steps(where, own, "solution", SOLUTION_STEPS),
        }
        judged = str(own.get("judged", "false")).lower()
        require(judged in ("true", "false", "yes", "no"), f"{where}: `judged` is {judged!r}; give true or false")
        is_judged = judged in ("true", "yes")
        require(is_judged != bool(setup["checks"]), f"{where} needs a `verifier` or `judged: true`; give one of them")
        require_shell(where, self._kind, setup)
        device = DeviceTask(
            self._kind,
            setup,
            {name: self._file(where, name, contents=False) for name in [*setup["install"], *setup["push"].values()]},
            count(where, own, "max_steps", count(self._path, top, "max_steps", 0)) or None,
            judged=is_judged,
            resets=bool(setup["reset"]),
        )
        name, goal = text(where, own, "id", "its name").strip(), text(where, own, "goal", "what to do").strip()
        return device_task(name, goal, device, str((top | own).get("category", "")))

    def _file(self, where: object, name: str, *, contents: bool) -> File:
        path = self._path.parent / name
        try:
            if contents:
                return _contents(self._path.parent, path, os.stat(path).st_mtime_ns)
            return TaskFiles(self._path.parent, contents=False).file(path)
        except (OSError, ValueError):
            raise InputError(f"{where}: {name} cannot be read; put it in {self._path.parent}") from None


@lru_cache(maxsize=8)
def _contents(root: Path, path: Path, modified: int) -> File:
    """All the tasks of a set tend to share one large app."""
    return TaskFiles(root, contents=True).file(path)


def _file_in(path: Path) -> Path | None:
    folder = Folder(path)
    return next(filter(None, map(folder.find, PHONE_FILES)), None)


def _pushed(where: str, fields: Fields) -> dict[str, str]:
    files = fields.get("files") or {}
    valid = isinstance(files, dict) and all(to.startswith("/") and isinstance(name, str) for to, name in files.items())
    require(valid, f"{where}: `files` is {files!r}; give each as `/path/on/the/phone: local-file`")
    return files
