"""An app as the model wrote it, and as a folder."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from clawtree.bench.gui_tasks.apps.app import PAGE, PHONE, AppTask, on_device
from clawtree.bench.gui_tasks.apps.records import read_task
from clawtree.bench.gui_tasks.apps.stored import MANIFEST, ORACLE, TASKS, VERSION
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import require
from clawtree.core.reading import fields
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.synth.folders import as_files
from clawtree.synth.prompts import as_json

MAX_PAGE_CHARS = 256_000
MAX_TASKS = 24
_TASK_KEYS = ("instruction", "goal", "changes", "misses", "max_steps")


@dataclass(frozen=True)
class AppDraft:
    """An app's page and its tasks, as the model has written them so far."""

    html: str = ""
    tasks: Mapping[str, Fields] = field(default_factory=dict)
    name: str = ""

    def revised(self, reply: Fields) -> Self:
        """Return the draft with the page and the tasks that a reply holds. Errors are worded for the model."""
        html = self.html
        if "html" in reply or not html:
            html = fields.text("it", reply, "html", "the whole file")
        require(len(html) <= MAX_PAGE_CHARS, f"`html` has over {MAX_PAGE_CHARS:,} characters")
        tasks = dict(self.tasks)
        for entry in fields.items("it", "`tasks`", reply.get("tasks")):
            task = fields.table("it", "a task", entry)
            name = re.sub(r"[^a-z0-9]+", "-", fields.text("a task", task, "id", "a short name").lower()).strip("-")[:40]
            require(name, "a task's `id` needs Latin letters or digits")
            tasks[name] = {"id": name} | {key: task[key] for key in (*_TASK_KEYS, "solution") if key in task}
        require(len(tasks) <= MAX_TASKS, f"there are over {MAX_TASKS} tasks")
        return replace(self, html=html, tasks=tasks, name=self.name or str(reply.get("name", ""))[:100])

    def only(self, names: Collection[str]) -> Self:
        return replace(self, tasks={name: task for name, task in self.tasks.items() if name in names})

    def opening(self) -> DeviceTask:
        """Return a task with no goal, which only opens the app."""
        return on_device("draft", self.html.encode(), PHONE, AppTask("", (), None))

    def device_task(self, name: str) -> DeviceTask:
        record = self.tasks[name]
        task = read_task("it", record, record.get("solution"))
        require(task.changes is not None, "it has no `changes`; give a list, which may be empty")
        return on_device("draft", self.html.encode(), PHONE, task)

    def folder(self, app: str, origin: Fields) -> Files:
        viewport = {"width": PHONE[0], "height": PHONE[1]}
        tasks = [{key: task[key] for key in ("id", *_TASK_KEYS) if key in task} for task in self.tasks.values()]
        documents = {
            MANIFEST: {"id": app, "name": self.name, "entry": PAGE, "viewport": viewport, "synthesis": origin},
            TASKS: {"format_version": VERSION, "env": app, "tasks": tasks},
            ORACLE: {"env": app, "solutions": {name: task["solution"] for name, task in self.tasks.items()}},
        }
        return as_files({PAGE: self.html} | {name: as_json(value) + "\n" for name, value in documents.items()})
