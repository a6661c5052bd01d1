"""Dynamic tasks for tests."""

from pathlib import Path

from clawtree.bench.tasks.sources import load_tasks
from tests.support.rollouts import write_task

FIXTURES = Path(__file__).parents[1] / "fixtures/tasks-v2"
SUM = "echo $(($(paste -sd+ orders.txt))) > total.txt"
SOLVE, LARGEST = f"head -1 orders.txt > first.txt; {SUM}", "sort -n orders.txt | tail -1 > largest.txt"


def fixture_task(name):
    return load_tasks(str(FIXTURES / name))[0]


def write_dynamic(folder, files=None, **entry):
    """`files` are further ones of the task's folder, by path."""
    write_task(folder, **{"format_version": 2} | entry)
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def dynamic_task(folder, files=None, **entry):
    return load_tasks(str(write_dynamic(folder, files, **entry)))[0]
