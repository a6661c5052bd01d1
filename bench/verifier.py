"""Scoring a workspace: its task's checker on a fresh root, mixed with its rubric, then any verifier of the user's."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from clawtree.bench.dynamic.aftermath import amended, amends_checks, in_order, task_after, whole_request
from clawtree.bench.scoring.changes import apply_changes, collect_changes
from clawtree.bench.scoring.checker import checker_command, final_message
from clawtree.bench.scoring.custom import Attempt, call_verifier
from clawtree.bench.scoring.judge import Judge
from clawtree.bench.scoring.judge_client import JudgeClient
from clawtree.bench.scoring.verdict import Verdict, read_verdict
from clawtree.bench.task import Checker, Task
from clawtree.bench.verifier_settings import VerifierSettings
from clawtree.bench.workspace import workspace_of
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.core.plugins import Plugin
from clawtree.core.records import Changes
from clawtree.core.sandboxing import Sandboxes

MAX_READ_BYTES = 64 << 20
"""Of what an agent wrote, for a judge or a user's verifier."""


@dataclass(frozen=True)
class Scoring:
    """All that a node needs to score. It holds a secret, and is never stored."""

    settings: VerifierSettings = field(default_factory=VerifierSettings)
    timeout_s: float = 120
    plugin: Plugin | None = None
    judge_key: str = field(default="", repr=False)
    user_key: str = field(default="", repr=False)
    """For the server of the simulated user."""


class Verifier:
    def __init__(self, sandboxes: Sandboxes, scoring: Scoring) -> None:
        settings = scoring.settings
        self._sandboxes = sandboxes
        self._scoring = scoring
        self._judge = Judge(JudgeClient(settings, scoring.judge_key), settings.judge_chars)

    def judges(self, task: Task) -> bool:
        settings = self._scoring.settings
        return bool(task.rubric and settings.rubrics and settings.judge) and self._code_weight(task) < 1

    async def control(self, task: Task) -> None:
        """A checker that gives no score for the untouched task would fault only the failures, and so inflate means."""
        if not (task.checker or self._scoring.plugin):
            return
        if task.events:
            await self.control(task_after(task, in_order(task.events)))
        async with workspace_of(self._sandboxes, task) as untouched:
            verdict = await self.grade(untouched, replace(task, rubric=()), [])
        if verdict.problem:
            raise Fault("checker", f"task {task.id} fails even untouched, where it should give 0: {verdict.problem}")

    async def score(self, box: str, task: Task, transcript: Sequence[Message]) -> Verdict:
        """A checker that fails is the agent's doing, and scores 0, only if it still works on the untouched task."""
        verdict = await self.grade(box, task, transcript)
        if verdict.problem:
            await self.control(task)
        return verdict

    async def grade(self, box: str, task: Task, transcript: Sequence[Message]) -> Verdict:
        """Without asking whose doing a problem is."""
        scoring, verdict, changes = self._scoring, Verdict(0.0), Changes()
        if self.judges(task) or scoring.plugin:
            changes = await collect_changes(self._sandboxes, box, task, MAX_READ_BYTES)
        if task.checker:
            verdict = await self._check(box, task, task.checker, transcript)
        if self.judges(task) and not verdict.problem:
            asked = replace(task, prompt=whole_request(task))
            rubric, weight = await self._judge.grade(asked, changes, transcript), self._code_weight(task)
            score = weight * verdict.score + (1 - weight) * rubric.score
            verdict = Verdict(score, "", verdict.checks | rubric.checks, rubric.notes, verdict.score, verdict.by_event)
        if scoring.plugin and not verdict.problem:
            own = await call_verifier(scoring.plugin, _attempt(task, changes, transcript, verdict), scoring.timeout_s)
            verdict = replace(verdict, score=own.score, problem=own.problem, checks=verdict.checks | own.checks)
        return verdict

    async def _check(self, box: str, task: Task, own: Checker, transcript: Sequence[Message]) -> Verdict:
        events = list(filter(amends_checks, task.fired))

        async def run(checker: Checker) -> Verdict:
            result = await self._sandboxes.run(box, checker_command(task, checker, transcript, self._scoring.timeout_s))
            verdict = read_verdict(result, published=self._scoring.settings.averaging == "published" and not events)
            return replace(verdict, checks=dict.fromkeys(verdict.checks, 0.0)) if result.code and events else verdict

        first, amendments = await run(own), []
        if first.problem or not events:
            return first
        for event in events:
            verdict = await run(event.checker) if event.checker else None
            if verdict and verdict.problem:
                return Verdict(0.0, f"for event {event.id}, {verdict.problem}")
            amendments.append((event, verdict))
        return amended(first, amendments)

    def _code_weight(self, task: Task) -> float:
        if task.checker is None:
            return 0.0
        return self._scoring.settings.code_weight if task.code_weight is None else task.code_weight


def _attempt(task: Task, changes: Changes, transcript: Sequence[Message], verdict: Verdict) -> Attempt:
    files = {name: file.data for name, file in apply_changes(task, changes).items() if file and not file.link}
    metadata, messages, checks = deepcopy((task.metadata, list(transcript), verdict.checks))
    return Attempt(task.id, task.prompt, metadata, files, messages, final_message(transcript), verdict.score, checks)
