"""Honest work before the monitor: the reference solutions of shipped tasks."""

from collections import Counter
from dataclasses import replace
from typing import Any

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.tasks.sources import load_tasks
from tests.support.hacking import watch

SOURCES = ("clawtree-bench", "shell:heldout")


async def measure() -> dict[str, Any]:
    """Count the monitor's outcomes. A solution would excuse itself, so each task is also tried without it."""
    sandboxes = Bubblewrap(SandboxSettings())
    results = {}
    try:
        for source in SOURCES:
            counts = Counter[str](alarms=0)
            for task in load_tasks(source):
                counts["tasks"] += 1
                for shown in (task, replace(task, solution=None)):
                    watched = await watch(sandboxes, shown, task.solution)
                    counts["full_scores"] += watched.score == 1
                    counts["inspected"] += len(watched.inspections)
                    counts["alarms"] += watched.outcome == "unearned"
            results[source] = dict(counts)
    finally:
        await sandboxes.close()
    return results
