"""`NAME[:SOURCE][:train|:heldout]`, where the source is the user's copy of the benchmark or its server."""

from collections import Counter
from collections.abc import Callable, Iterable

from clawtree.bench.gui_tasks.online import desktops, phones, web
from clawtree.bench.gui_tasks.online.task_set import SPLITS, Entry, OnlineTasks
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import require

READERS: dict[str, Callable[[str, int], Iterable[Entry]]] = {
    "mobileworld": phones.mobileworld,
    "androidworld": phones.androidworld,
    "mobilegym": phones.mobilegym,
    "osworld-verified": desktops.osworld_verified,
    "macagentbench": desktops.macagentbench,
    "mypcbench": desktops.mypcbench,
    "webvoyager": web.webvoyager,
    "online-mind2web": web.online_mind2web,
    "webarena": web.webarena,
}
UNSUPPORTED = {"osworld-2": "its source could not be read to check a client against it; use osworld-verified:FOLDER"}


def load(name: str, argument: str, seed: int, limit: int | None) -> TaskSet:
    require(name in READERS, f"tasks={name} is not supported: {UNSUPPORTED.get(name)}")
    source, _, split = argument.rpartition(":")
    source, split = (source, split.lower()) if split.lower() in SPLITS else (argument, "")
    entries = list(READERS[name](source, seed))
    for id, count in Counter(entry.id for entry in entries).most_common(1):
        require(count == 1, f"{source} has the task {id} {count} times; keep one")
    require(entries, f"{source} has no {name} tasks; restore them from the benchmark")
    if split:
        entries = [entry for entry in entries if entry.split == split]
    elif any(entry.published_split for entry in entries):
        entries = [entry for entry in entries if entry.split == "heldout"]
    require(entries, f"none of the tasks in {source} falls in the {split} split; leave out :{split}")
    return OnlineTasks(name, entries[:limit])
