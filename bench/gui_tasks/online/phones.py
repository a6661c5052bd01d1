"""The task lists of MobileWorld, AndroidWorld and MobileGym. Each task's goal comes from the device, at its reset."""

import json
import re
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any

from clawtree.bench.gui_tasks.online.benchmark import OnlineBenchmark
from clawtree.bench.gui_tasks.online.checkout import ask_driver_for_tasks, checkout_at
from clawtree.bench.gui_tasks.online.task_set import Entry
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text

MOBILEWORLD_STEPS = 50
NON_GUI_TAGS = {"agent-mcp", "agent-user-interaction"}
ANDROIDWORLD_SEED = 30
"""The default seed of AndroidWorld's own runner."""
SERVER_TIMEOUT_S = 60
_VARIANT = re.compile(r"(\d+|Verify)$")
"""The suffix of a variant. AndroidWorld's variants of a task share a goal, so they stay in one split."""


def mobileworld(source: str, seed: int) -> Iterator[Entry]:
    apps = _served_by_mobileworld(source) if source else _shipped_names("mobileworld")
    for name, category in sorted(apps.items()):
        device = DeviceTask("mobileworld", {"task": name}, max_steps=MOBILEWORLD_STEPS)
        yield Entry(name, "", category, device, source or "mobileworld")


def androidworld(source: str, seed: int) -> Iterator[Entry]:
    fix = "give androidworld, androidworld:train or androidworld:heldout, and the servers in devices.addresses"
    require(not source, f"tasks=androidworld:{source} is not known; {fix}")
    for name, (category, steps) in _shipped_names("androidworld").items():
        device = DeviceTask("androidworld", {"task": name, "seed": ANDROIDWORLD_SEED + seed}, max_steps=steps)
        yield Entry(name, "", category, device, "androidworld", _VARIANT.sub("", name))


def mobilegym(source: str, seed: int) -> Iterator[Entry]:
    checkout = checkout_at("mobilegym", source, "bench_env/splits/test.txt")
    lists = {"train": checkout / "bench_env/splits/train.txt", "heldout": checkout / "bench_env/splits/test.txt"}
    splits = {name: split for split, path in lists.items() if path.exists() for name in _listed_names(path)}
    step_limits = ask_driver_for_tasks(checkout, "mobilegym", names=list(splits))
    for (name, split), steps in zip(splits.items(), step_limits, strict=True):
        device = DeviceTask("mobilegym", {"checkout": str(checkout), "task": name, "seed": seed}, max_steps=steps)
        yield Entry(name, "", name.partition(".")[0], device, str(lists[split]), published_split=split)


def _shipped_names(name: str) -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("names.json").read_bytes())[name]


def _listed_names(path: Path) -> list[str]:
    lines = map(str.strip, read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _served_by_mobileworld(url: str) -> dict[str, str]:
    """Ask a MobileWorld server for its GUI-only tasks. Returns each task's apps, by its name."""
    fix = "give mobileworld, with :train or :heldout if you want, or the URL of a MobileWorld server before that"
    require(url.startswith(("http://", "https://")), f"tasks=mobileworld:{url} is not known; {fix}")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url.rstrip('/')}/task/list", timeout=SERVER_TIMEOUT_S) as reply:
            tasks = [task for task in json.load(reply) if not NON_GUI_TAGS & set(task["tags"])]
        return {task["name"]: "+".join(sorted(task["apps"])) for task in tasks}
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url} gave no task list ({error}); start MobileWorld there, or leave out the URL") from None


MOBILEWORLD = OnlineBenchmark(mobileworld)
ANDROIDWORLD = OnlineBenchmark(androidworld)
MOBILEGYM = OnlineBenchmark(mobilegym)
