"""The tasks of OSWorld-Verified, MacAgentBench and MyPCBench."""

from collections.abc import Iterator

from clawtree.bench.gui_tasks.online.checkout import checkout_at
from clawtree.bench.gui_tasks.online.task_set import Entry, object_in, objects_in
from clawtree.core.devices import DeviceTask
from clawtree.core.errors import require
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
        task, app = object_in(path), path.parent.name
        require(task.get("evaluator"), f"{path} has no `evaluator`; restore it from the benchmark")
        device = DeviceTask("macagentbench", {"checkout": str(checkout), "task": task}, max_steps=50)
        goal, family = text(path, task, "instruction", "the goal"), f"{app}/{path.stem.partition('_')[0]}"
        yield Entry(f"{app}/{path.stem}", goal, app, device, str(path), family)


def mypcbench(source: str, seed: int) -> Iterator[Entry]:
    listing = "tasks/final/all_tasks_with_grading.json"
    checkout = checkout_at("mypcbench", source, listing)
    for where, task in objects_in(checkout / listing):
        rubrics = items(where, "`rubrics`", table(where, "`grading`", task.get("grading")).get("rubrics"))
        require(rubrics, f"{where} has no `grading.rubrics`; restore it from the benchmark")
        device = DeviceTask("mypcbench", {"checkout": str(checkout), "task": task}, max_steps=100)
        id, goal = text(where, task, "id", "the task's name"), text(where, task, "instruction", "the goal")
        yield Entry(id, goal, str(task.get("category", "")), device, where)
