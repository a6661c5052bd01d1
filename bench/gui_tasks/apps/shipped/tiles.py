"""A launcher of four large tiles, small enough for a tiny model: open the app that the goal names."""

import random
from itertools import combinations
from typing import Any

from clawtree.bench.gui_tasks.apps.app import AppTask, MockApp, equals, tap
from clawtree.bench.gui_tasks.apps.shipped.people import share
from clawtree.bench.tasks.shell_families import Split

_NAMES = "Mail Music Bank Camera Maps Radio Clock Notes Games Phone Weather Travel Photos Books Chat News"
_COLOURS = ["#d93a35", "#2b9143", "#1e63e5", "#d96f00", "#8e24aa", "#22262b", "#d6336c", "#0b8793"]
_SETS = [" ".join(names) for names in combinations(_NAMES.split(), 4)]
"""Every set of four names. A held-out set is never shown in training."""
TRAINING_SCREENS = 128
"""The number of distinct training screens. It is small, since each costs the vision encoder seconds on a CPU."""


def _world(draws: random.Random, split: Split) -> dict[str, Any]:
    if split == "train":
        draws = random.Random(draws.randrange(TRAINING_SCREENS))
    together = draws.choice(share(_SETS, split))
    names = draws.sample(together.split(), 4)
    colours = draws.sample(_COLOURS, 4)
    return {"tiles": [{"name": name, "colour": colour} for name, colour in zip(names, colours, strict=True)]}


def _open(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    wanted, other = (tile["name"] for tile in draws.sample(world["tiles"], 2))
    goal = [equals("opened", "opened", wanted)]
    return AppTask(f"Open {wanted}.", goal, tap(wanted), world, changes=["opened"], misses=[tap(other)], max_steps=1)


APP = MockApp({"open": _open}, _world, viewport=(400, 400), heldout_per_family=100, mixed=False)
