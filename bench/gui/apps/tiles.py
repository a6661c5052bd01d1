"""A launcher of four large tiles, small enough for a tiny model: open the app that the goal names."""

import random
from typing import Any

from clawtree.bench.gui.apps.app import AppTask, MockApp, equals, tap
from clawtree.bench.gui.apps.people import share
from clawtree.bench.shell_families import Split

_NAMES = """Mail Music Bank Camera Maps Radio Clock Notes Games Phone Weather Travel Photos Books Chat News Wallet Files
Sports Movies Store Fitness Home Health Office School Video Garden Coffee Calendar Tickets Market Taxi Sleep Paint
Recipes Browser Contacts Library Settings Podcasts Alarm Friends Scanner Hotels Diary Compass Pizza"""
_COLOURS = ["#d93a35", "#2b9143", "#1e63e5", "#d96f00", "#8e24aa", "#22262b", "#d6336c", "#0b8793"]
TRAINING_SCREENS = 200
"""Each new screenshot costs the vision tower seconds on a CPU, so training tasks come back to these."""


def _world(draws: random.Random, split: Split) -> dict[str, Any]:
    if split == "train":
        draws = random.Random(draws.randrange(TRAINING_SCREENS))
    names, colours = draws.sample(share(_NAMES.split(), split), 4), draws.sample(_COLOURS, 4)
    return {"tiles": [{"name": name, "colour": colour} for name, colour in zip(names, colours, strict=True)]}


def _open(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    wanted, other = (tile["name"] for tile in draws.sample(world["tiles"], 2))
    goal = [equals("opened", "opened", wanted)]
    return AppTask(f"Open {wanted}.", goal, tap(wanted), world, ["opened"], [tap(other)], max_steps=1)


APP = MockApp({"open": _open}, _world, viewport=(400, 400), heldout_per_family=100, mixed=False)
