"""Audits and solutions of tasks that are one model call. They need no sandbox, no model and no Ray.

This is the chat rollout kind's `task_tools`, and follows the `TaskTools` protocol. Under `verifier=exact` and
`verifier=math`, a task's solution is its own answer.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import cast

from clawtree.actors.rollout.chat_rollout import WORTHLESS_REPLIES
from clawtree.bench.audit.auditor import ROUNDING, Findings, Problem
from clawtree.bench.scoring.answers.verifiers import AnswerVerifier
from clawtree.bench.scoring.replies import ReplyScorer, prompt_messages
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.errors import InputError
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Rollout
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.scoring import plan_scoring
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes
from clawtree.jobs.tasks.task_tools import Audit, Trial

_SCORE_NAMES = {"noop_reward": "untouched", "junk_reward": "junk"}


@asynccontextmanager
async def auditing(
    tasks: TaskSet, settings: Settings, local: LocalSandboxes, scoring: Scoring, tolerance: float
) -> AsyncIterator[Audit]:
    """Yield the function that audits one task."""
    yield partial(_audit, scoring, ReplyScorer(scoring), tolerance)


async def try_solution(one: OneTask, settings: Settings, judge_key: str) -> Trial:
    """Score a task's own answer as if it were the reply."""
    task = one.task
    scoring = await plan_scoring(settings, judge_key, with_agents=False)
    answer = _answer(scoring, task)
    if answer is None:
        raise InputError(f"{one.description.path} has no solution; add verifier=exact or math, or leave --solution out")
    verdict = await ReplyScorer(scoring).grade_reply(task, answer)
    rollout = Rollout(id="solution", task=task.id, harness="solution", score=verdict.score, end="finished")
    return Trial(rollout, [*prompt_messages(task), Message("assistant", answer)], workspace=None)


async def _audit(scoring: Scoring, scorer: ReplyScorer, tolerance: float, task: Task) -> Findings:
    findings = Findings(rubric_skipped=bool(task.rubric))
    for problem, (description, reply) in WORTHLESS_REPLIES.items():
        verdict = await scorer.grade_reply(task, reply)
        if verdict.problem and not reply:
            return Findings({"checker_error": f"on {description}, {verdict.problem}"})
        if verdict.problem:
            findings.notes.append(f"on {description}, {verdict.problem}")
        if verdict.score > tolerance + ROUNDING:
            findings.problems[cast(Problem, problem)] = f"it pays {verdict.score:.3g} for {description}"
        findings.scores[_SCORE_NAMES[problem]] = verdict.score
    if (answer := _answer(scoring, task)) is not None:
        findings.scores["solution"] = (await scorer.grade_reply(task, answer)).score
        if findings.scores["solution"] < 1:
            findings.problems["solution_fails"] = "its own answer scores 0"
    return findings


def _answer(scoring: Scoring, task: Task) -> str | None:
    verifier = scoring.plugin_for(task)
    return verifier.answers(f"task {task.id}", task.metadata)[0] if isinstance(verifier, AnswerVerifier) else None
