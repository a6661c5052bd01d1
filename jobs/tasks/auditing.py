"""Listing a source's tasks, and auditing them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from clawtree.bench.audit.auditor import Findings, Problem
from clawtree.bench.tasks.choosing import is_table
from clawtree.bench.tasks.task import TaskSet, Unreadable, needs_of
from clawtree.core.errors import Fault, InputError
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import plan_scoring, require_own_verifier
from clawtree.jobs.tasks.local_sandboxes import Unavailable, local_sandboxes
from clawtree.jobs.tasks.task_tools import task_tools


@dataclass
class TaskEntry:
    """One task in a listing, with what its audit found."""

    id: str
    path: str
    format: str = ""
    category: str = ""
    findings: Findings = field(default_factory=Findings)
    fault: str | None = None
    """The reason, if the task could not be audited."""

    @property
    def problems(self) -> list[Problem]:
        return list(self.findings.problems)


def list_entries(tasks: TaskSet, unreadable: Sequence[Unreadable]) -> list[TaskEntry]:
    """Return an entry for each task. The readable ones come first, in their set's order."""
    entries = [
        TaskEntry(each.id, each.path, each.format, each.category) for each in map(tasks.about, range(len(tasks)))
    ]
    return entries + [TaskEntry(bad.id, bad.path, findings=Findings({bad.problem: bad.detail})) for bad in unreadable]


async def audit_tasks(
    tasks: TaskSet, entries: Sequence[TaskEntry], settings: Settings, judge_key: str, tolerance: float
) -> None:
    """Audit the tasks, and write the findings into their `entries`."""
    if is_table(tasks):
        require_own_verifier(settings.verifier, tasks.needs)
    scoring = await plan_scoring(settings, judge_key, with_agents=False)
    tools = task_tools(settings, tasks)

    async def audit(index: int) -> None:
        entry = entries[index]
        try:
            task = await asyncio.to_thread(tasks.__getitem__, index)
            require_own_verifier(settings.verifier, needs_of(task, entry.path))
        except (InputError, OSError) as error:
            entry.findings = Findings({"invalid": str(error)})
            return
        try:
            entry.findings = await audit_task(task)
        except (Fault, InputError, Unavailable) as fault:
            entry.fault = str(fault)

    async with (
        local_sandboxes(settings) as local,
        tools.auditing(tasks, settings, local, scoring, tolerance) as audit_task,
    ):
        await local.each(range(len(tasks)), audit, doing="Auditing tasks", total=len(tasks))
