"""Score tasks in one kind of sandbox, as `clawtree tasks check` does, but with no second try after a fault.

Its arguments are the settings as a JSON list, the number of tasks at once, and the tasks. It prints a line per task.
"""

import asyncio
import json
import sys

from clawtree.bench.audit.probes import Probe, grade_probe
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.sources import load_tasks
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import ClawtreeError, InputError
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.config.recipe import load_settings
from clawtree.jobs.plan.scoring import plan_scoring
from clawtree.jobs.tasks.local_sandboxes import local_sandboxes, run_interruptibly


def _outcome(verdict: Verdict, failure: str = "") -> dict[str, object]:
    detail = "; ".join(filter(None, [failure, verdict.problem, verdict.notes[-1500:]]))
    return {"score": None if verdict.problem else verdict.score, "detail": detail}


async def untouched(sandboxes: Sandboxes, verifier: Verifier, task: Task) -> dict[str, object]:
    return _outcome(await grade_probe(sandboxes, verifier, Probe(), task))


async def solved(sandboxes: Sandboxes, verifier: Verifier, task: Task) -> dict[str, object]:
    if task.solution is None:
        raise InputError("Clawtree found no solution")
    async with workspace_of(sandboxes, task) as sandbox_id:
        run = await solve_through(sandboxes, sandbox_id, task, task.solution, timeout_s=None)
        return _outcome(await verifier.grade(sandbox_id, run.task, run.transcript), run.failure)


async def score_all(overrides: list[str], at_once: int, paths: list[str]) -> None:
    settings = load_settings(None, overrides)
    scoring = await plan_scoring(settings, "", with_agents=False)
    slots = asyncio.Semaphore(at_once)

    async def score(path: str) -> None:
        attempts = {}
        async with slots:
            for attempt in (untouched, solved):
                try:
                    task = load_tasks(path)[0]
                    sandboxes = await local.for_task(task)
                    attempts[attempt.__name__] = await attempt(sandboxes, Verifier(sandboxes, scoring), task)
                except ClawtreeError as error:
                    attempts[attempt.__name__] = {"score": None, "detail": f"{type(error).__name__}: {error}"}
        print(json.dumps({"task": path, "attempts": attempts}), flush=True)

    async with local_sandboxes(settings) as local:
        await asyncio.gather(*map(score, paths))


if __name__ == "__main__":
    run_interruptibly(score_all(json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
