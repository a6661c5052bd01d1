"""The tasks of OSWorld-Verified, MacAgentBench and MyPCBench."""

from collections.abc import Iterator
from typing import NoReturn

from clawtree.bench.gui_tasks.online.benchmark import OnlineBenchmark
from clawtree.bench.gui_tasks.online.checkout import checkout_at
from clawtree.bench.gui_tasks.online.task_set import Entry, object_in, objects_in
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import items, table, text, texts


def osworld_verified(source: str, seed: int) -> Iterator[Entry]:
    listing = "evaluation_examples/test_nogdrive.json"
    checkout = checkout_at("osworld-verified", source, listing)
    domains = object_in(checkout / listing)
    for domain in domains:
        for id in texts(checkout / listing, domains, domain):
            path = checkout / "evaluation_examples/examples" / domain / f"{id}.json"
            task = object_in(path)
            require(task.get("evaluator"), f"{path} has no `evaluator`; restore it from the benchmark")
            device = DeviceTask("osworld", {"checkout": str(checkout), "task": task}, max_steps=100)
            yield Entry(id, text(path, task, "instruction", "the goal"), domain, device, str(path))


def macagentbench(source: str, seed: int) -> Iterator[Entry]:
    checkout = checkout_at("macagentbench", source, "controllers/env.py")
    for path in sorted([*checkout.glob("task/*/[!.]*.json"), *checkout.glob("tasks/*/[!.]*.json")]):
        task = object_in(path)
        app = path.parent.name
        require(task.get("evaluator"), f"{path} has no `evaluator`; restore it from the benchmark")
        device = DeviceTask("macagentbench", {"checkout": str(checkout), "task": task}, max_steps=50)
        goal = text(path, task, "instruction", "the goal")
        family = f"{app}/{path.stem.partition('_')[0]}"
        yield Entry(f"{app}/{path.stem}", goal, app, device, str(path), family)


def mypcbench(source: str, seed: int) -> Iterator[Entry]:
    listing = "tasks/final/all_tasks_with_grading.json"
    checkout = checkout_at("mypcbench", source, listing)
    for where, task in objects_in(checkout / listing):
        rubrics = items(where, "`rubrics`", table(where, "`grading`", task.get("grading")).get("rubrics"))
        require(rubrics, f"{where} has no `grading.rubrics`; restore it from the benchmark")
        device = DeviceTask("mypcbench", {"checkout": str(checkout), "task": task}, max_steps=100)
        id = text(where, task, "id", "the task's name")
        goal = text(where, task, "instruction", "the goal")
        yield Entry(id, goal, str(task.get("category", "")), device, where)


def refuse_osworld_2(name: str, argument: str, seed: int, limit: int | None) -> NoReturn:
    raise InputError(f"tasks={name} is not supported: Clawtree has no client for it; use osworld-verified:FOLDER")


OSWORLD_VERIFIED = OnlineBenchmark(osworld_verified)
MACAGENTBENCH = OnlineBenchmark(macagentbench)
MYPCBENCH = OnlineBenchmark(mypcbench)
