"""What `clawtree tasks` asks of a rollout kind: to audit its tasks, and to run their solutions."""

import importlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol, cast

from clawtree.bench.audit.auditor import Findings
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.devices import Action
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes, Rollout
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.rollout_kind import choose_rollout_kind
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes

Audit = Callable[[Task], Awaitable[Findings]]


@dataclass(frozen=True)
class Trial:
    """One attempt at one task, by an agent or by the task's solution, with all that `tasks try` shows of it."""

    rollout: Rollout
    transcript: list[Message]
    workspace: Changes | None
    run_dir: str | None = None
    steps: list[tuple[Action | None, str | None]] | None = None
    """Each action on a device, with the file of the screen before it. A task in a sandbox has `None`."""
    inputs: dict[str, list[str]] = field(default_factory=dict)
    """The task's input files, by how far they are protected."""
    hints: list[str] = field(default_factory=list)
    """The ways in which the checker's folder may have cost the attempt its score."""


class TaskTools(Protocol):
    """The functions of the module that a rollout kind names as its `task_tools`."""

    def auditing(
        self, tasks: TaskSet, settings: Settings, local: LocalSandboxes, scoring: Scoring, tolerance: float
    ) -> AbstractAsyncContextManager[Audit]:
        """Open whatever the tasks run on, and yield the function that audits one of them."""

    async def try_solution(self, one: OneTask, settings: Settings, judge_key: str) -> Trial:
        """Run a task's own solution, and score it."""


def task_tools(settings: Settings, tasks: TaskSet) -> TaskTools:
    """Return the tools of the rollout kind that runs these tasks."""
    return cast(TaskTools, importlib.import_module(choose_rollout_kind(settings, [tasks]).task_tools))
