"""The shipped apps' tasks: `apps:train`, `apps:heldout`, `apps:trains:heldout`."""

import random
import re
from functools import cache
from pathlib import Path

from clawtree.bench.gui_tasks.apps.app import DESKTOP, AppTask, MockApp, on_device
from clawtree.bench.gui_tasks.apps.seeded import SeededTasks, parse_argument
from clawtree.bench.gui_tasks.apps.shipped import contacts, mail, tiles, trains
from clawtree.bench.tasks.shell_families import Split
from clawtree.bench.tasks.task import Task, TaskSet, device_task
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import require

_FOLDER = Path(__file__).with_name("shipped")
_INCLUDE = re.compile(r'<link rel="stylesheet" href="(kit\.css)">|<script src="(kit\.js)"></script>')


APPS = {"contacts": contacts.APP, "mail": mail.APP, "tiles": tiles.APP, "trains": trains.APP}
"""The shipped apps. Each has its page in `shipped/NAME.html`, where `kit.js` supplies the page contract and widgets."""


def app_names() -> list[str]:
    return sorted(APPS)


def shipped_app(name: str) -> MockApp:
    return APPS[name]


@cache
def shipped_page(name: str) -> bytes:
    """Return an app's page as a single file, with the shared style sheet and script inlined."""

    def inline(match: re.Match[str]) -> str:
        tag = "style" if match[1] else "script"
        return f"<{tag}>\n{(_FOLDER / (match[1] or match[2])).read_text(encoding='utf-8')}</{tag}>"

    return _INCLUDE.sub(inline, (_FOLDER / f"{name}.html").read_text(encoding="utf-8")).encode()


def opening(target: str) -> DeviceTask:
    """Return a task with no goal that opens a shipped app by name, or a live URL."""
    if target.lower().startswith(("http://", "https://")):
        return DeviceTask("browser", {"page": "url", "url": target, "viewport": DESKTOP}, judged=True)
    name = target.strip().lower()
    require(name in app_names(), f"there is no app {target}; give a URL, or one of: {', '.join(app_names())}")
    app = shipped_app(name)
    world = app.world(random.Random(0), "train") if app.world else {}
    return on_device(name, shipped_page(name), app.viewport, AppTask("", goal=(), solution=None, world=world))


def load(name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
    names, split = parse_argument(name, argument, app_names())
    names = names or [each for each in app_names() if APPS[each].mixed]
    apps = {each: APPS[each] for each in names}
    families = [f"{each}-{family}" for each, app in apps.items() for family in app.families]
    heldout = len(families) * min(app.heldout_per_family for app in apps.values())
    return SeededTasks(
        f"{name}:{argument}".rstrip(":"), families, _make, split, heldout_size=heldout, seed=seed, limit=limit
    )


def _make(category: str, split: Split, number: int, draw: int) -> Task:
    name, _, family = category.partition("-")
    app = shipped_app(name)
    task = app.families[family](random.Random(draw), split)
    device = on_device(name, shipped_page(name), app.viewport, task)
    return device_task(f"{category}-{split}-{number}", task.instruction, device, category)
