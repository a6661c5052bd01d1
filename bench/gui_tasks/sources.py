"""GUI task sets, by a name such as `miniwob:heldout` or by a path."""

import importlib
from pathlib import Path

from clawtree.bench.tasks.task import TaskSet

ONLINE = (
    "mobileworld",
    "androidworld",
    "mobilegym",
    "osworld-verified",
    "osworld-2",
    "macagentbench",
    "mypcbench",
    "webvoyager",
    "online-mind2web",
    "webarena",
)
NAMED = {"miniwob": "miniwob", "apps": "apps.tasks", "desktop": "desktop_tasks"} | dict.fromkeys(
    ONLINE, "online.sources"
)
"""Each module offers `load(name, argument, seed, limit)`."""
STORED = ("apps.stored", "phone_tasks")
"""Each module offers `recognises(path)` and `read(path, seed, limit)`."""


def is_named(source: str) -> bool:
    return source.partition(":")[0] in NAMED


def load_named(source: str, seed: int, limit: int | None) -> TaskSet:
    name, _, argument = source.partition(":")
    return importlib.import_module(f"clawtree.bench.gui_tasks.{NAMED[name]}").load(name, argument, seed, limit)


def read_stored(path: Path, seed: int, limit: int | None) -> TaskSet | None:
    """`None` where the path holds no GUI tasks."""
    for name in STORED:
        module = importlib.import_module(f"clawtree.bench.gui_tasks.{name}")
        if module.recognises(path):
            return module.read(path, seed, limit)
    return None
