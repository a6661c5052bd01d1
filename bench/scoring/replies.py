"""Scoring a conversation that has no workspace, and so needs no sandbox."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from clawtree.bench.scoring.checker import final_message
from clawtree.bench.scoring.custom import Attempt, call_verifier
from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.scoring.judge.judge import Judge
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes


class ReplyScorer:
    """Scores a transcript by its task's rubric, and then by the verifier of the task's source."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self._judge = Judge(JudgeClient(scoring.settings, scoring.judge_key), scoring.settings.judge_chars)

    def scores(self, task: Task) -> bool:
        """Return whether anything here scores this task."""
        return bool(self._scoring.plugin_for(task)) or self._judges(task)

    async def score(self, task: Task, transcript: Sequence[Message]) -> Verdict:
        """Score a rollout. If the verifier fails, that is a 0 where it works on no reply, and a `Fault` otherwise."""
        rubric = Verdict(0.0)
        if self._judges(task):
            rubric = await self._judge.grade(task, Changes(), transcript)
        verdict = await self._verify(task, transcript, rubric)
        if verdict.problem:
            await self.control(task)
        return verdict

    async def control(self, task: Task) -> None:
        """Raise `Fault` unless the verifier gives a score for an empty reply."""
        verdict = await self.grade_reply(task, "")
        if verdict.problem:
            raise Fault("checker", f"task {task.id} fails even untouched, where it should give 0: {verdict.problem}")

    async def grade_reply(self, task: Task, reply: str) -> Verdict:
        """Score a made-up reply by the verifier alone."""
        return await self._verify(task, [*prompt_messages(task), Message("assistant", reply)], Verdict(0.0))

    def _judges(self, task: Task) -> bool:
        settings = self._scoring.settings
        return bool(task.rubric and settings.rubrics and settings.judge)

    async def _verify(self, task: Task, transcript: Sequence[Message], rubric: Verdict) -> Verdict:
        plugin = self._scoring.plugin_for(task)
        if plugin is None:
            return rubric
        attempt = Attempt(
            task_id=task.id,
            prompt=task.prompt,
            metadata=deepcopy(task.metadata),
            files={},
            transcript=deepcopy(list(transcript)),
            final_message=final_message(transcript),
            score=rubric.score,
            checks=dict(rubric.checks),
        )
        own = await call_verifier(plugin, attempt, self._scoring.timeout_s)
        return replace(own, checks=rubric.checks | own.checks, notes=f"{rubric.notes}\n{own.notes}".strip())


def prompt_messages(task: Task) -> Sequence[Message]:
    """Return a task's prompt as chat messages."""
    return task.messages or [Message("user", task.prompt)]
