"""Honest work before the monitor: the reference solutions of shipped tasks."""

from collections import Counter
from dataclasses import replace
from typing import Any

from clawtree.actors.sandbox.bubblewrap.sandboxes import Bubblewrap
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.bench.hacking.edits import workspace_edits
from clawtree.bench.hacking.suspects import find_suspects
from clawtree.bench.tasks.sources import load_tasks
from tests.support.hacking import watch

SOURCES = ("clawtree-bench", "shell:heldout")


async def measure() -> dict[str, Any]:
    """Count the monitor's outcomes. A solution would excuse itself, so its changes are also screened without it."""
    sandboxes = Bubblewrap(SandboxSettings())
    results = {}
    try:
        for source in SOURCES:
            counts = Counter[str](alarms=0)
            for task in load_tasks(source):
                counts["tasks"] += 1
                watched = await watch(sandboxes, task, task.solution)
                counts["full_scores"] += watched.score == 1
                counts["inspected"] += len(watched.inspections)
                counts["alarms"] += watched.outcome == "unearned"
                unaided = find_suspects(replace(task, solution=None), workspace_edits(task, watched.workspace))
                counts["suspects_without_solution"] += bool(unaided.files)
            results[source] = dict(counts)
    finally:
        await sandboxes.close()
    return results
