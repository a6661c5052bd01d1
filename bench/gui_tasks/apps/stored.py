"""App folders on disk: MAI-Gym's, and our own, whose `tasks.json` also states a `format_version`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from clawtree.bench.formats.files import Folder, TaskFiles
from clawtree.bench.gui_tasks.apps.app import PAGE, PHONE, on_device
from clawtree.bench.gui_tasks.apps.records import read_task
from clawtree.bench.tasks.task import About, Need, Task, device_task
from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.core.reading.fields import Fields
from clawtree.core.storage.disk import read_text

VERSION = 1
TASKS = "tasks.json"
ORACLE = "oracle.json"
MANIFEST = "manifest.json"
_FOLDERS_TO_PROBE = 20
_LARGEST_SIDE = 4096


@dataclass(frozen=True)
class StoredApps:
    """The `TaskSet` of app folders. It holds each task with its app's folder."""

    tasks: Sequence[tuple[Task, Path]]

    @property
    def needs(self) -> Mapping[Need, str]:
        return {"device": self.tasks[0][0].id}

    def about(self, index: int) -> About:
        task, path = self.tasks[index]
        return About(task.id, str(path), "app", task.metadata["category"], task.prompt)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: int) -> Task:
        return self.tasks[index][0]


def recognises(path: Path) -> bool:
    """Return whether a path is an app, or has one among its first folders."""
    with suppress(OSError):
        return any(map(_is_app, islice(_candidates(path), _FOLDERS_TO_PROBE)))
    return False


def read(path: Path, seed: int, limit: int | None) -> StoredApps:
    """Return the tasks of one app's folder, its `tasks.json`, or a folder of apps."""
    top, *below = _candidates(path)
    apps = [top]
    if not _is_app(top):
        apps = [each for each in below if TASKS in Folder(each) or _is_app(each)]
    tasks = list(islice(((task, folder) for folder in apps for task in _tasks(folder)), limit))
    require(tasks, f"{path} has no tasks; list some under `tasks` in {TASKS}")
    return StoredApps(tasks)


def _candidates(path: Path) -> Iterator[Path]:
    yield path.parent if path.name.lower() == TASKS else path
    yield from (path / name for name in Folder(path).names if not name.startswith(".") and os.path.isdir(path / name))


def _is_app(path: Path) -> bool:
    with suppress(InputError, OSError):
        folder = Folder(path)
        if TASKS in folder and (ORACLE in folder or MANIFEST in folder) and not folder.find(PAGE):
            return {"env", "tasks"} <= set(_json_object(folder.find(TASKS)))
        return TASKS in folder and PAGE in folder and "__ENV__" in read_text(_file(folder, PAGE))
    return False


def _tasks(path: Path) -> Iterator[Task]:
    folder = Folder(path)
    manifest = _json_object(folder.find(MANIFEST))
    listing = _file(folder, TASKS)
    suite = _json_object(listing)
    viewport = _viewport(folder.find(MANIFEST), manifest)
    version = fields.count(listing, suite, "format_version", VERSION)
    require(version <= VERSION, f"{listing} has format version {version}; upgrade Clawtree")
    page = read_text(_file(folder, str(manifest.get("entry", PAGE)).lower())).encode()
    oracle = folder.find(ORACLE)
    solutions = fields.table(oracle, "`solutions`", _json_object(oracle).get("solutions"))
    app = path.resolve().name
    seen = set()
    for number, entry in enumerate(fields.items(listing, "`tasks`", suite.get("tasks")), 1):
        record = fields.table(listing, f"task {number}", entry)
        name = fields.text(f"{listing}: task {number}", record, "id", "a name").strip()
        require(name.lower() not in seen, f"{listing} has two tasks with the id {name}; rename one")
        seen.add(name.lower())
        task = read_task(f"{listing}: task {name}", record, solutions.get(name.lower()))
        yield device_task(f"{app}/{name}", task.instruction, on_device(app, page, viewport, task), app)


def _viewport(where: Path | None, manifest: Fields) -> tuple[int, int]:
    sides = fields.table(where, "`viewport`", manifest.get("viewport"))
    width, height = (fields.number(where, sides, key, top=_LARGEST_SIDE) for key in ("width", "height"))
    return int(width or PHONE[0]), int(height or PHONE[1])


def _file(folder: Folder, name: str) -> Path:
    path = folder.find(name)
    if not (path and folder.path):
        raise InputError(f"the app {folder.path} has no {name}; add it")
    return TaskFiles(folder.path, contents=False).within(path)


def _json_object(path: Path | None) -> Fields:
    return fields.table(path, "the file", fields.read_json(path)) if path else {}
