"""Audits and solutions of tasks that run in a sandbox. They need no model and no Ray.

This is the sandbox rollout kind's `task_tools`, and follows the `TaskTools` protocol.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from clawtree.bench.audit.auditor import Auditor, Findings
from clawtree.bench.scoring.changes import collect_changes
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import start_sandbox
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Rollout
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import plan_scoring, require_scorable
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes, local_sandboxes
from clawtree.jobs.tasks.task_tools import Audit, Trial


@asynccontextmanager
async def auditing(
    tasks: TaskSet, settings: Settings, local: LocalSandboxes, scoring: Scoring, tolerance: float
) -> AsyncIterator[Audit]:
    """Yield the function that audits one task, in the kind of sandbox that the task needs."""
    auditors: dict[Sandboxes, Auditor] = {}

    def auditor(sandboxes: Sandboxes) -> Auditor:
        if sandboxes not in auditors:
            auditors[sandboxes] = Auditor(sandboxes, scoring, settings.harness.timeout_s, tolerance)
        return auditors[sandboxes]

    async def audit(task: Task) -> Findings:
        return await local.attempt(task, lambda sandboxes: auditor(sandboxes).audit(task))

    yield audit


async def try_solution(one: OneTask, settings: Settings, judge_key: str) -> Trial:
    """Run a task's own solution in a sandbox, and score it."""
    task = one.task
    started = time.monotonic()
    if task.solution is None:
        raise InputError(f"{one.description.path} has no solution; add solution/solve.sh, or leave --solution out")
    require_scorable(settings.verifier, one, with_agents=False)
    scoring = await plan_scoring(settings, judge_key, with_agents=False)
    async with local_sandboxes(settings) as local:
        sandboxes = await local.for_task(task)
        sandbox_id = await start_sandbox(sandboxes, task)
        run = await solve_through(sandboxes, sandbox_id, task, task.solution, settings.harness.timeout_s)
        workspace = await collect_changes(sandboxes, sandbox_id, run.task, settings.rollouts.workspace_mb << 20)
        verdict = await Verifier(sandboxes, scoring).grade(sandbox_id, run.task, run.transcript)
    result = next((step for step in run.steps.values() if step.limit or step.code), run.steps[""])
    if verdict.problem:
        end = "checker"
    elif result.limit:
        end = result.limit
    elif result.code:
        end = "exited"
    else:
        end = "finished"
    rollout = Rollout(
        id="solution",
        task=task.id,
        harness="solution",
        score=verdict.score,
        end=end,
        detail="; ".join(filter(None, [run.failure, verdict.problem])),
        wall_s=time.monotonic() - started,
        checks=verdict.checks,
        notes=verdict.notes,
        events=run.fired,
    )
    return Trial(rollout, run.transcript, workspace)
