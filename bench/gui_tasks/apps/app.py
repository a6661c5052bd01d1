"""The parts of a mock app and its tasks, with shorthands for solution steps and criteria."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from clawtree.bench.tasks.shell_families import Split
from clawtree.core.devices import DeviceTask
from clawtree.core.sandboxing import File

PHONE = (390, 844)
DESKTOP = (1280, 800)
PAGE = "index.html"
Criterion = Mapping[str, Any]
Step = Mapping[str, Any]
Record = dict[str, Any]


@dataclass(frozen=True)
class AppTask:
    """One task in a mock app: its instruction, the criteria of its goal, and a reference solution."""

    instruction: str
    goal: Sequence[Criterion]
    solution: Sequence[Step] | None
    world: Mapping[str, Any] = field(default_factory=dict)
    """Values by dotted path, which the page's `reset` gets as its `patch`."""
    changes: Sequence[str] | None = ()
    """What may change in the state; see `changes.py`. `None` allows any change."""
    misses: Sequence[Sequence[Step]] = ()
    """Attempts that come close, and must not earn the full score."""
    max_steps: int = 20
    seed: int = 0


@dataclass(frozen=True)
class MockApp:
    """A shipped app's task generators and screen size. `tasks.APPS` lists the apps."""

    families: Mapping[str, Callable[[random.Random, Split], AppTask]]
    """The generators, by name. Each must draw on other material for held-out tasks than for training."""
    world: Callable[[random.Random, Split], Mapping[str, Any]] | None = None
    """The app's contents when it is opened without a task."""
    viewport: tuple[int, int] = PHONE
    heldout_per_family: int = 10
    mixed: bool = True
    """Whether it is part of the plain `apps:train` and `apps:heldout`."""


def on_device(app: str, page: bytes, viewport: tuple[int, int], task: AppTask) -> DeviceTask:
    """Return the browser's task for an app's task. One without a goal only opens the app."""
    patch = [{"path": path, "value": value} for path, value in task.world.items()]
    setup: dict[str, Any] = {"page": "app", "app": app, "viewport": viewport}
    setup["options"] = {"seed": task.seed, "patch": patch}
    if task.goal:
        setup |= {"goal": task.goal, "changes": task.changes, "solution": task.solution, "misses": task.misses}
    max_steps = task.max_steps if task.goal else None
    return DeviceTask("browser", setup, {PAGE: File(page)}, max_steps, judged=not task.goal)


def tap(*ids: str) -> list[Step]:
    return [{"action": "tap", "id": each} for each in ids]


def write(id: str, text: str) -> list[Step]:
    return [{"action": "type", "id": id, "text": text}]


def back() -> list[Step]:
    return [{"action": "back"}]


def reply(answer: object) -> list[Step]:
    return [{"action": "finish", "answer": str(answer)}]


def equals(name: str, path: str, value: object) -> Criterion:
    return {"name": name, "path": path, "op": "eq", "value": value}


def answer_is(value: str | float) -> Criterion:
    """Return a criterion that the answer holds exactly this one number, or is exactly this text."""
    op = {"op": "same_text"} if isinstance(value, str) else {"op": "approx", "extract": "single_number"}
    return {"name": "answer", "source": "answer", "value": value, **op}
