"""MiniWoB's pages, each with many seeds. The held-out seeds are ones that training never draws."""

import importlib.util
from functools import cache
from pathlib import Path

from clawtree.bench.gui_tasks.apps.seeded import SeededTasks, parse_argument
from clawtree.bench.tasks.shell_families import Split
from clawtree.bench.tasks.task import Task, TaskSet, device_task
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import InputError

VIEWPORT = (160, 210)
_HELDOUT_SEEDS = 100


@cache
def pages_folder() -> Path:
    """Return the folder of MiniWoB's pages, without importing the package, which would import Selenium."""
    spec = importlib.util.find_spec("miniwob")
    if not (spec and spec.origin):
        raise InputError("MiniWoB's pages are not installed; run `pip install 'clawtree[gui]'`")
    return Path(spec.origin).resolve().parent / "html"


def page_names() -> list[str]:
    return sorted(path.stem for path in (pages_folder() / "miniwob").glob("*.html"))


def load(name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
    pages, split = parse_argument(name, argument, page_names())
    pages = pages or page_names()

    def make(page: str, split: Split, index: int, draw: int) -> Task:
        number = index if split == "heldout" else _HELDOUT_SEEDS + draw % 10**9
        setup = {"page": "miniwob", "name": page, "seed": number, "viewport": VIEWPORT}
        goal = f"Do what the page {page} asks."
        return device_task(f"{page}-{split}-{index}", goal, DeviceTask("browser", setup, max_steps=20), page)

    heldout = len(pages) * max(1, _HELDOUT_SEEDS // len(pages))
    return SeededTasks(
        f"{name}:{argument}".rstrip(":"), pages, make, split, heldout_size=heldout, seed=seed, limit=limit
    )
