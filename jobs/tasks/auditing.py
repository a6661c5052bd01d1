"""Listing a source's tasks, and auditing them."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from clawtree.bench.audit.auditor import Auditor, Findings, Problem
from clawtree.bench.tasks.task import TaskSet, Unreadable, needs_of
from clawtree.core.errors import Fault, InputError
from clawtree.core.sandboxing import Sandboxes
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import plan_scoring, require_own_verifier
from clawtree.jobs.tasks.device_checks import local_devices
from clawtree.jobs.tasks.local_sandboxes import Unavailable, local_sandboxes


@dataclass
class Entry:
    id: str
    path: str
    format: str = ""
    category: str = ""
    findings: Findings = field(default_factory=Findings)
    fault: str | None = None
    """Why it could not be audited."""

    @property
    def problems(self) -> list[Problem]:
        return list(self.findings.problems)


def list_entries(tasks: TaskSet, unreadable: Sequence[Unreadable]) -> list[Entry]:
    """The readable ones come first, in their set's order."""
    entries = [Entry(each.id, each.path, each.format, each.category) for each in map(tasks.about, range(len(tasks)))]
    return entries + [Entry(bad.id, bad.path, findings=Findings({bad.problem: bad.detail})) for bad in unreadable]


async def audit_tasks(
    tasks: TaskSet, entries: Sequence[Entry], settings: Settings, judge_key: str, tolerance: float
) -> None:
    """Fill in the `entries` of these tasks."""
    scoring, auditors = await plan_scoring(settings, judge_key, with_agents=False), {}

    def auditor(sandboxes: Sandboxes) -> Auditor:
        if sandboxes not in auditors:
            auditors[sandboxes] = Auditor(sandboxes, scoring, settings.harness.timeout_s, tolerance)
        return auditors[sandboxes]

    async def audit(index: int) -> None:
        entry = entries[index]
        try:
            task = await asyncio.to_thread(tasks.__getitem__, index)
            require_own_verifier(settings.verifier, needs_of(task, entry.path))
        except (InputError, OSError) as error:
            entry.findings = Findings({"invalid": str(error)})
            return
        try:
            if devices:
                entry.findings = await local.retried(partial(devices.audit, task))
            else:
                entry.findings = await local.attempt(task, lambda sandboxes: auditor(sandboxes).audit(task))
        except (Fault, InputError, Unavailable) as fault:
            entry.fault = str(fault)

    on_devices = local_devices(settings.devices, tasks[0]) if "device" in tasks.needs else nullcontext()
    async with local_sandboxes(settings) as local, on_devices as devices:
        await local.each(range(len(tasks)), audit, "Auditing tasks", len(tasks))
