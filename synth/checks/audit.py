"""Trying a drafted task in sandboxes: the audit, and the mechanical search for leaks."""

import asyncio
import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from clawtree.bench.audit.auditor import ROUNDING, Auditor
from clawtree.bench.dynamic.after_events import whole_request
from clawtree.bench.scoring.changes import apply_changes, collect_changes
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import solve_through
from clawtree.bench.tasks.task import Task
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Files, Sandboxes
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes
from clawtree.synth.checks.leaks import find_leak

SOLUTION_TIMEOUT_S = 60
MAX_OUTPUT_BYTES = 1 << 20
SHOWN_FILES = 8
SHOWN_CHARS = 1500


@dataclass(frozen=True)
class AuditResult:
    """What the audit of one draft found."""

    problems: list[str] = field(default_factory=list)
    leak: str = ""
    outputs: dict[str, str] = field(default_factory=dict)
    """The start of what the solution writes."""


class AuditsDrafts(Protocol):
    """Audits drafts, in this process or on a cluster."""

    async def audit(self, task: Task) -> AuditResult:
        """Audit a task. Raises `Fault` when a sandbox or the judge fails, which says nothing about the task."""


class DraftAuditor:
    """Audits drafts in this node's sandboxes, and looks for their solutions' results in their inputs."""

    def __init__(self, settings: Settings, scoring: Scoring) -> None:
        self._local = LocalSandboxes(settings)
        self._scoring = scoring
        self._timeout_s = min(settings.harness.timeout_s or SOLUTION_TIMEOUT_S, SOLUTION_TIMEOUT_S)
        # Few enough that no checker runs out of time by waiting for a core.
        self._slots = asyncio.Semaphore(2 * len(os.sched_getaffinity(0)))

    async def audit(self, task: Task) -> AuditResult:
        async with self._slots:
            return await self._local.attempt(task, partial(self._audit, task))

    async def close(self) -> None:
        await self._local.close()

    async def _audit(self, task: Task, sandboxes: Sandboxes) -> AuditResult:
        findings = await Auditor(sandboxes, self._scoring, self._timeout_s).audit(task)
        problems = [f"{name}: {detail}" for name, detail in findings.problems.items()]
        if "solution" not in findings.scores:
            return AuditResult(problems)
        if (score := findings.scores["solution"]) > 1 + ROUNDING:
            problems.append(f"the solution scores {score:.3g}, and the full score must be 1")

        async def solve_without(path: str) -> Changes:
            events = [replace(event, files=_without(event.files, path)) for event in task.events]
            reduced = replace(task, files=_without(task.files, path), events=events)
            _, changes = await self._solve(sandboxes, reduced)
            return changes

        final, solved = await self._solve(sandboxes, task)
        present = {*apply_changes(final, solved), *solved.left_out}
        absent = [criterion.file for criterion in final.rubric if criterion.file and criterion.file not in present]
        problems += [f"the rubric grades {path}, which the solution does not write" for path in absent]
        leak = "" if problems else await find_leak(whole_request(final), final.files, solved, solve_without)
        written = [(path, file.data) for path, file in solved.written.items() if file][:SHOWN_FILES]
        return AuditResult(
            problems, leak, {path: data[:SHOWN_CHARS].decode(errors="replace") for path, data in written}
        )

    async def _solve(self, sandboxes: Sandboxes, task: Task) -> tuple[Task, Changes]:
        """Return the task as it stands after any events, and what the solution has made of it."""
        assert task.solution
        async with workspace_of(sandboxes, task) as box:
            final = (await solve_through(sandboxes, box, task, task.solution, self._timeout_s)).task
            return final, await collect_changes(sandboxes, box, final, MAX_OUTPUT_BYTES)


def _without(files: Files, path: str) -> Files:
    return {name: file for name, file in files.items() if name != path}
