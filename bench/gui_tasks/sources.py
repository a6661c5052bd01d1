"""The table of GUI task sets, which `tasks=` gives by a name such as `miniwob:heldout` or by a path.

To add an online benchmark, define an `OnlineBenchmark` and give it a line in `TASK_SETS`. If it needs a new kind of
device, that takes a line in `clawtree.actors.device.catalogue` too.
"""

from collections.abc import Callable
from pathlib import Path

from clawtree.bench.tasks.task import TaskSet
from clawtree.core.registry import Registry

Loader = Callable[[str, str, int, int | None], TaskSet]
"""A function `load(name, argument, seed, limit)`. For `apps:mail:train`, the argument is `mail:train`."""

TASK_SETS = Registry[Loader](
    "tasks",
    {
        "miniwob": "clawtree.bench.gui_tasks.miniwob:load",
        "apps": "clawtree.bench.gui_tasks.apps.tasks:load",
        "desktop": "clawtree.bench.gui_tasks.desktop.tasks:load",
        "phone": "clawtree.bench.gui_tasks.phone.tasks:load",
        "mobileworld": "clawtree.bench.gui_tasks.online.phones:MOBILEWORLD",
        "androidworld": "clawtree.bench.gui_tasks.online.phones:ANDROIDWORLD",
        "mobilegym": "clawtree.bench.gui_tasks.online.phones:MOBILEGYM",
        "osworld-verified": "clawtree.bench.gui_tasks.online.desktops:OSWORLD_VERIFIED",
        "osworld-2": "clawtree.bench.gui_tasks.online.desktops:refuse_osworld_2",
        "macagentbench": "clawtree.bench.gui_tasks.online.desktops:MACAGENTBENCH",
        "mypcbench": "clawtree.bench.gui_tasks.online.desktops:MYPCBENCH",
        "webvoyager": "clawtree.bench.gui_tasks.online.web:WEBVOYAGER",
        "online-mind2web": "clawtree.bench.gui_tasks.online.web:ONLINE_MIND2WEB",
        "webarena": "clawtree.bench.gui_tasks.online.web:WEBARENA",
    },
)
NAMED = tuple(TASK_SETS.shipped)


def is_named(source: str) -> bool:
    return source.partition(":")[0] in NAMED


def load_named(source: str, seed: int, limit: int | None) -> TaskSet:
    name, _, argument = source.partition(":")
    load = TASK_SETS.entry(name).load()
    return load(name, argument, seed, limit)


def read_stored(path: Path, seed: int, limit: int | None) -> TaskSet | None:
    """Return the mock apps or phone tasks at a path, or `None` if it holds neither."""
    from clawtree.bench.gui_tasks.apps import stored as stored_apps
    from clawtree.bench.gui_tasks.phone import tasks as phone_tasks

    if stored_apps.recognises(path):
        return stored_apps.read(path, seed, limit)
    if phone_tasks.recognises(path):
        return phone_tasks.read(path, seed, limit)
    return None
