"""The verifier, which turns an attempt's workspace and transcript into a score.

1. The task's checker runs, and then that of each event that fired. A task of several steps has one for each.
2. If the agent changed protected inputs, they are put back and the checkers run again. The lower score counts.
3. The judge grades the rubric, and its score is mixed with the checker's.
4. The user's own verifier, if there is one, has the last word.

A checker that gives no score ends this early, with a verdict that has a `problem`.
"""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from clawtree.bench.audit.permissions import why_real_users
from clawtree.bench.dynamic.after_events import amended, amends_checks, in_order, task_after, whole_request
from clawtree.bench.inputs.restoring import LOWERED, InputGuard, without
from clawtree.bench.scoring.changes import MAX_READ_BYTES, apply_changes, collect_changes
from clawtree.bench.scoring.checker import final_message, script_text
from clawtree.bench.scoring.checking import Checking
from clawtree.bench.scoring.custom import Attempt, OwnVerifier, call_verifier
from clawtree.bench.scoring.downloads import downloads
from clawtree.bench.scoring.evidence.diffs import SUMMARY_READ_BYTES, summarize_changes, summarize_container
from clawtree.bench.scoring.evidence.named_checks import expected_checks
from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.scoring.judge.judge import Judge
from clawtree.bench.scoring.settings import VerifierSettings
from clawtree.bench.scoring.steps import work_through
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.excerpts import excerpt
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Sandboxes
from clawtree.core.strings import abbreviate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scoring:
    """The settings, keys and user's code that a node needs to score. It holds secrets, and is never stored."""

    settings: VerifierSettings = field(default_factory=VerifierSettings)
    timeout_s: float = 120
    plugin: OwnVerifier | None = None
    judge_key: str = field(default="", repr=False)
    user_key: str = field(default="", repr=False)
    """The key of the simulated user's server."""
    by_source: Mapping[str, OwnVerifier | None] = field(default_factory=dict)
    """The verifier of each of several task sources, in place of `plugin`. A task's id begins with its source's name."""

    def plugin_for(self, task: Task) -> OwnVerifier | None:
        return self.by_source.get(task.id.partition("/")[0], self.plugin)


class Verifier:
    """Scores workspaces in `sandboxes`. Rollouts call `score`, and audits call `grade`."""

    def __init__(self, sandboxes: Sandboxes, scoring: Scoring) -> None:
        settings = scoring.settings
        self.inputs = InputGuard(sandboxes)
        self.protects_inputs = settings.averaging != "published"
        self._sandboxes = sandboxes
        self._scoring = scoring
        self._judge = Judge(JudgeClient(settings, scoring.judge_key), settings.judge_chars)

    def judges(self, task: Task) -> bool:
        """Return whether the judge has a part in this task's score."""
        settings = self._scoring.settings
        return bool(task.rubric and settings.rubrics and settings.judge) and self._code_weight(task) < 1

    def scores_by_code(self, task: Task) -> bool:
        """Return whether a checker or the user's own verifier scores this task."""
        return bool(task.checker or self._scoring.plugin_for(task))

    async def control(self, task: Task) -> None:
        """Raise `Fault` unless the checker gives a score for the untouched task.

        A checker that crashes on missing work would fault only the failed attempts, and so inflate every mean.
        """
        if not self.scores_by_code(task):
            return
        if task.events:
            await self.control(task_after(task, in_order(task.events)))
        async with workspace_of(self._sandboxes, task) as untouched:
            verdict = await self.grade(untouched, replace(task, rubric=(), checked=None), [])
            # A later step whose tests cannot run here would fault only the attempts that are good enough to reach it.
            for step in task.steps[1:]:
                if downloads(script_text(step.checker, (".sh",))) or why_real_users(step.checker.files):
                    await Checking(self._sandboxes).run(untouched, task, step.checker, [], last=False)
        if verdict.problem:
            raise Fault("checker", f"task {task.id} fails even untouched, where it should give 0: {verdict.problem}")

    async def score(self, sandbox_id: str, task: Task, transcript: Sequence[Message]) -> Verdict:
        """Score a rollout. If the checker fails, that is a 0 where it works untouched, and a `Fault` otherwise."""
        workspace = await self._read_changes(sandbox_id, task, ask_judge=True)
        changed_paths = None
        if task.environment.whole_root:
            changed_paths, changes = await summarize_container(self._sandboxes, sandbox_id, task)
        else:
            workspace = workspace or await collect_changes(self._sandboxes, sandbox_id, task, SUMMARY_READ_BYTES)
            changes = summarize_changes(task.files, workspace)
        verdict = await self._grade(sandbox_id, task, transcript, workspace or Changes(), ask_judge=True)
        log.debug("Task %s scored %.4g in sandbox %s", task.id, verdict.score, sandbox_id)
        if verdict.problem:
            log.debug("The checker of task %s gave no score, so it is tried on the untouched task", task.id)
            await self.control(task)
        if workspace and task.expected is not None:
            named = expected_checks(task, workspace)
            verdict = replace(verdict, checks=named | verdict.checks | {"reward": verdict.score})
        return replace(verdict, changes=changes, workspace=workspace, changed_paths=changed_paths)

    async def grade(
        self, sandbox_id: str, task: Task, transcript: Sequence[Message], ask_judge: bool = True
    ) -> Verdict:
        """Score without asking whose doing a problem is. A rubric that the judge is not asked about counts as 0."""
        try:
            changes = await self._read_changes(sandbox_id, task, ask_judge)
            return await self._grade(sandbox_id, task, transcript, changes or Changes(), ask_judge)
        except AttemptFailed as failure:
            return Verdict(0.0, notes=failure.detail)

    def _reads_files(self, task: Task, ask_judge: bool) -> bool:
        return bool(self._scoring.plugin_for(task)) or (ask_judge and self.judges(task))

    def _protects(self, task: Task) -> bool:
        return self.protects_inputs and bool(task.files) and not task.steps

    async def _read_changes(self, sandbox_id: str, task: Task, ask_judge: bool) -> Changes | None:
        """Return the agent's changes, if the score depends on them."""
        if self._reads_files(task, ask_judge) or self._protects(task):
            return await collect_changes(self._sandboxes, sandbox_id, task, MAX_READ_BYTES)
        return None

    async def _grade(
        self, sandbox_id: str, task: Task, transcript: Sequence[Message], changes: Changes, ask_judge: bool
    ) -> Verdict:
        scoring = self._scoring
        plugin = scoring.plugin_for(task)
        verdict = Verdict(0.0)
        if task.steps:
            worked = task if task.checked else await work_through(self._sandboxes, sandbox_id, task, work=None)
            verdict = worked.checked or verdict
        elif task.checker:
            verdict = await self._check(sandbox_id, task, task.checker, transcript)
        violations: list[str] = []
        if self._protects(task) and not verdict.problem and (self._reads_files(task, ask_judge) or verdict.score > 0):
            violations = await self.inputs.violations(task, changes)
        if violations and task.checker and verdict.score > 0:
            log.debug("Task %s is checked again, with these inputs restored: %s", task.id, abbreviate(violations))
            stuck = await self.inputs.restore(sandbox_id, task, changes, violations)
            if stuck:
                return Verdict(0.0, notes=f"{LOWERED} These cannot be put back: {abbreviate(stuck)}.")
            restored = await self._check(sandbox_id, task, task.checker, transcript)
            verdict = _lower(verdict, restored, violations)
        changes = without(changes, violations)
        if self.judges(task) and not verdict.problem:
            rubric = Verdict(0.0)
            if ask_judge:
                rubric = await self._judge.grade(replace(task, prompt=whole_request(task)), changes, transcript)
            verdict = _mixed(verdict, rubric, self._code_weight(task))
        if plugin and not verdict.problem:
            attempt = _attempt(task, changes, transcript, verdict, violations)
            own = await call_verifier(plugin, attempt, scoring.timeout_s)
            verdict = replace(verdict, score=own.score, problem=own.problem, checks=verdict.checks | own.checks)
        return verdict

    async def _check(self, sandbox_id: str, task: Task, checker: Checker, transcript: Sequence[Message]) -> Verdict:
        """Run the task's checker and then those of its events, and combine their checks."""
        events = list(filter(amends_checks, task.fired))
        published = self._scoring.settings.averaging == "published" and not events
        checking = Checking(self._sandboxes, self._scoring.timeout_s, published)

        async def run(checker: Checker) -> Verdict:
            checked = await checking.run(sandbox_id, task, checker, transcript)
            # With events the score will be the mean of the checks, and a failed exit must earn nothing.
            if checked.exit_code and events:
                return replace(checked.verdict, checks=dict.fromkeys(checked.verdict.checks, 0.0))
            return checked.verdict

        first = await run(checker)
        if first.problem or not events:
            return first
        amendments = []
        for event in events:
            verdict = await run(event.checker) if event.checker else None
            if verdict and verdict.problem:
                return Verdict(0.0, f"for event {event.id}, {verdict.problem}", output=verdict.output)
            amendments.append((event, verdict))
        notes = _lines(first.notes, *(verdict.notes for _, verdict in amendments if verdict))
        outputs = [first.output, *(f"Event {event.id}:\n{each.output}" for event, each in amendments if each)]
        return replace(amended(first, amendments), notes=notes, output=excerpt("\n".join(outputs)))

    def _code_weight(self, task: Task) -> float:
        if task.checker is None:
            return 0.0
        return self._scoring.settings.code_weight if task.code_weight is None else task.code_weight


def _lower(as_left: Verdict, restored: Verdict, violations: Sequence[str]) -> Verdict:
    """Return the lower verdict, so that tampering earns nothing and a checker's own penalty for it still holds."""
    if restored.score >= as_left.score:
        return as_left
    note = (
        f"{LOWERED} It was scored with these paths as the task gave them: {abbreviate(violations)}. "
        "If the task asks to change them, list them in its `editable_inputs`."
    )
    return replace(restored, notes=_lines(note, as_left.notes, restored.notes))


def _lines(*notes: str) -> str:
    """Join notes, with each distinct line once."""
    return "\n".join(dict.fromkeys(line for note in notes for line in note.splitlines()))


def _mixed(code: Verdict, rubric: Verdict, code_weight: float) -> Verdict:
    return replace(
        code,
        score=code_weight * code.score + (1 - code_weight) * rubric.score,
        checks=code.checks | rubric.checks,
        notes="\n".join(filter(None, [code.notes, rubric.notes])),
        code_score=code.score,
    )


def _attempt(
    task: Task, changes: Changes, transcript: Sequence[Message], verdict: Verdict, violations: Sequence[str]
) -> Attempt:
    return Attempt(
        task_id=task.id,
        prompt=task.prompt,
        metadata=deepcopy(task.metadata),
        files={name: file.data for name, file in apply_changes(task, changes).items() if file and not file.link},
        transcript=deepcopy(list(transcript)),
        final_message=final_message(transcript),
        score=verdict.score,
        checks=dict(verdict.checks),
        changed_inputs=list(violations),
    )
