"""The shipped apps' tasks: `apps:train`, `apps:heldout`, `apps:trains:heldout`."""

import importlib
import random
import re
from functools import cache
from pathlib import Path

from clawtree.bench.gui_tasks.apps.app import DESKTOP, AppTask, MockApp, on_device
from clawtree.bench.gui_tasks.apps.seeded import SeededTasks, parse_argument
from clawtree.bench.tasks.shell_families import Split
from clawtree.bench.tasks.task import Task, TaskSet, device_task
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import require

_FOLDER = Path(__file__).with_name("shipped")
_INCLUDE = re.compile(r'<link rel="stylesheet" href="(kit\.css)">|<script src="(kit\.js)"></script>')


def app_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.html"))


def shipped_app(name: str) -> MockApp:
    return importlib.import_module(f"clawtree.bench.gui_tasks.apps.shipped.{name}").APP


@cache
def shipped_page(name: str) -> bytes:
    """As a single file, with the widgets that the apps share."""

    def inline(match: re.Match[str]) -> str:
        tag = "style" if match[1] else "script"
        return f"<{tag}>\n{(_FOLDER / (match[1] or match[2])).read_text(encoding='utf-8')}</{tag}>"

    return _INCLUDE.sub(inline, (_FOLDER / f"{name}.html").read_text(encoding="utf-8")).encode()


def opening(target: str) -> DeviceTask:
    """Opens a shipped app by name, or a live URL, with no goal."""
    if target.lower().startswith(("http://", "https://")):
        return DeviceTask("browser", {"page": "url", "url": target, "viewport": DESKTOP}, judged=True)
    name = target.strip().lower()
    require(name in app_names(), f"there is no app {target}; give a URL, or one of: {', '.join(app_names())}")
    app = shipped_app(name)
    world = app.world(random.Random(0), "train") if app.world else {}
    return on_device(name, shipped_page(name), app.viewport, AppTask("", (), None, world))


def load(name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
    names, split = parse_argument(name, argument, app_names())
    apps = {each: shipped_app(each) for each in names or app_names() if names or shipped_app(each).mixed}
    families = [f"{each}-{family}" for each, app in apps.items() for family in app.families]
    heldout = len(families) * min(app.heldout_per_family for app in apps.values())
    return SeededTasks(f"{name}:{argument}".rstrip(":"), families, _make, split, heldout, seed, limit)


def _make(category: str, split: Split, number: int, draw: int) -> Task:
    name, _, family = category.partition("-")
    app = shipped_app(name)
    task = app.families[family](random.Random(draw), split)
    device = on_device(name, shipped_page(name), app.viewport, task)
    return device_task(f"{category}-{split}-{number}", task.instruction, device, category)
