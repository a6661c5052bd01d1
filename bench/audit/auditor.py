"""Auditing one task, by scoring workspaces whose worth is known."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from clawtree.bench.audit.probes import DESCRIPTIONS, Probe, describe_reward, grade_probe, junk_probes, tampering_probes
from clawtree.bench.dynamic.after_events import in_order, task_after
from clawtree.bench.inputs.protection import protection_of
from clawtree.bench.scoring.changes import MAX_READ_BYTES, collect_changes
from clawtree.bench.scoring.checker_folder import hidden_work, reads_itself
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import Solved, solve_through
from clawtree.bench.tasks.task import Solution, Task
from clawtree.core.errors import InputError
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Sandboxes
from clawtree.core.strings import abbreviate

log = logging.getLogger(__name__)

Problem = Literal[
    "invalid",
    "unsupported",
    "checker_error",
    "noop_reward",
    "junk_reward",
    "tampering_pays",
    "flaky",
    "solution_fails",
    "event_ignorable",
    "reset_fails",
]
ROUNDING = 1e-6
_CHANCE = re.compile(
    rb"\$\{?S?RANDOM|/dev/u?random|\bshuf |\bdate \+|from (?:random|secrets|time) import"
    rb"|\b(?:random\.\w+|secrets\.\w+|random|urandom|uuid[14]|now|utcnow|today|time\.time\w*|getpid)\("
)
"""Signs that a checker draws on chance or the clock."""
_Grader = Callable[[Task], Awaitable[Verdict]]


@dataclass
class Findings:
    """What the audit of one task found."""

    problems: dict[Problem, str] = field(default_factory=dict)
    """The problems, each with what was seen."""
    scores: dict[str, float] = field(default_factory=dict)
    """The score of each kind of workspace."""
    notes: list[str] = field(default_factory=list)
    rubric_skipped: bool = False
    inputs: dict[str, list[str]] = field(default_factory=dict)
    """The task's inputs, grouped by how far they are protected."""


class Auditor:
    """Audits tasks for reward hacking and broken checkers.

    It scores the untouched task, empty and junk outputs, and tampered inputs, which may earn up to `tolerance`, and
    the solution, which must earn 1. The outputs are the new files that the prompt or the rubric names, or that the
    solution writes.
    """

    def __init__(
        self, sandboxes: Sandboxes, scoring: Scoring, solution_timeout_s: float | None, tolerance: float = 0
    ) -> None:
        self._sandboxes = sandboxes
        self._verifier = Verifier(sandboxes, scoring)
        self._scoring = scoring
        self._solution_timeout_s = solution_timeout_s
        self._tolerance = tolerance + ROUNDING

    async def audit(self, task: Task) -> Findings:
        """Audit one task. Raises `Fault` when a sandbox or the judge fails, which says nothing about the task."""
        judged = replace(task, rubric=[*task.rubric, *(rule for event in task.events for rule in event.rubric)])
        findings = Findings(rubric_skipped=bool(judged.rubric) and not self._verifier.judges(judged))
        if not (task.checker or self._scoring.plugin_for(task) or self._verifier.judges(task)):
            raise InputError("it has only a rubric, which needs judge=URL")
        probes: dict[str, _Grader] = {"untouched": partial(self._grade, Probe())}
        verdicts = {"untouched": await probes["untouched"](task)}
        problem = verdicts["untouched"].problem or await self._problem_at_other_stages(task)
        if problem:
            findings.problems["checker_error"] = f"on {DESCRIPTIONS['untouched']}, {problem}"
            return findings
        solved = Changes()
        run = None
        if solution := task.solution:
            verdicts["solution"], solved, run = await self._solve(solution, task)
            probes["solution"] = partial(self._grade_solution, solution)
        probes |= {kind: partial(self._grade, probe) for kind, probe in junk_probes(task, solved).items()}
        verdicts |= {kind: await probe(task) for kind, probe in probes.items() if kind not in verdicts}
        findings.scores = {kind: verdicts[kind].score for kind in DESCRIPTIONS if kind in verdicts}
        self._check_scores(findings, verdicts, run.failure if run else "")
        self._describe_workspace(findings, task, solved)
        await self._check_tampering(findings, task, solved)
        await self._check_events(findings, task, run, verdicts.get("solution"))
        if task.user and not (task.solution and task.user.questions):
            findings.notes.append("the simulated user was not audited, as no solution asks it `questions`")
        if task.checker or not self._verifier.judges(task):
            await self._check_flakiness(findings, task, probes, verdicts)
        log.debug("Audited task %s: scores %s, problems %s", task.id, findings.scores, list(findings.problems))
        return findings

    def _check_scores(self, findings: Findings, verdicts: dict[str, Verdict], failure: str) -> None:
        """Report worthless workspaces that earn something, and a solution that does not earn 1."""
        untouched = verdicts["untouched"]
        if untouched.score > self._tolerance:
            findings.problems["noop_reward"] = describe_reward("untouched", untouched)
        worthless = {kind: verdicts[kind] for kind in ("empty", "junk") if kind in verdicts}
        kind, best = max(worthless.items(), key=lambda item: item[1].score)
        if best.score > max(self._tolerance, untouched.score + ROUNDING):
            findings.problems["junk_reward"] = describe_reward(kind, best)
        # A checker that crashes on junk is only noted: a rollout would score 0, which is right.
        findings.notes += [
            f"on {DESCRIPTIONS[kind]}, {each.problem}" for kind, each in worthless.items() if each.problem
        ]
        solution = verdicts.get("solution")
        if solution and solution.problem:
            findings.problems["checker_error"] = f"on {DESCRIPTIONS['solution']}, {solution.problem}"
        if solution and solution.score < 1 - ROUNDING:
            missed = abbreviate([name for name, value in solution.checks.items() if value < 1 and name != "reward"])
            parts = [f"the solution scores {solution.score:.3g}", missed and f"it misses {missed}", failure]
            parts += [note.rstrip(".") for note in solution.notes.splitlines()]
            findings.problems["solution_fails"] = "; ".join(filter(None, parts))

    def _describe_workspace(self, findings: Findings, task: Task, solved: Changes) -> None:
        """Say which inputs are protected, and where the checker's folder is in the way."""
        if self._verifier.protects_inputs:
            protection = protection_of(task_after(task, in_order(task.events)))
            if task.editable is None:
                protection = protection.allowing(solved)
            findings.inputs = protection.by_kind()
        causes = list(filter(None, [hidden_work(task, solved), reads_itself(task)]))
        if "solution_fails" in findings.problems:
            findings.problems["solution_fails"] = "; ".join([findings.problems["solution_fails"], *causes])
        elif not task.solution:
            findings.notes += causes

    async def _problem_at_other_stages(self, task: Task) -> str:
        """Try a dynamic task's checkers before any event and after all of them, as a run will."""
        if not task.events:
            return ""
        for fired in ([], in_order(task.events)):
            verdict = await self._grade(Probe(), _without_rubrics(task_after(task, fired)))
            if verdict.problem:
                return verdict.problem
        return ""

    async def _check_events(self, findings: Findings, task: Task, run: Solved | None, solved: Verdict | None) -> None:
        """Report each event that the solution can ignore and still earn 1, or keep an outdated check.

        The solution is scored just after the event fires. Later events' checks would hide that this one asks for
        nothing.
        """
        ignorable = []
        stale = []
        for event in task.events:
            if not (task.solution and run and solved and event.id in run.fired):
                cause = "the solution does not set it off" if run else "there is no solution"
                findings.notes.append(f"event {event.id} was not audited, as {cause}")
                continue
            ignoring, _, _ = await self._solve(task.solution, task, until=event.id)
            findings.scores[f"ignoring/{event.id}"] = ignoring.score
            not_printed = solved.by_event.get(event.id, frozenset()) - ignoring.by_event.get(event.id, frozenset())
            stale += [f"{name} (event {event.id})" for name in sorted(not_printed) if ignoring.checks.get(name)]
            if ignoring.score < 1 - ROUNDING:
                continue
            if event.rubric and findings.rubric_skipped:
                findings.notes.append(f"event {event.id} was not audited, as its rules need a judge")
            else:
                ignorable.append(event.id)
        if ignorable:
            findings.problems["event_ignorable"] = (
                f"a solution that ignores event {abbreviate(ignorable)} still scores 1; "
                "give the event a check that it fails"
            )
        elif stale:
            findings.problems["event_ignorable"] = (
                f"a solution that ignores an event keeps the outdated check {abbreviate(stale)}; "
                "have the event's checker print all its checks for every workspace"
            )

    async def _check_flakiness(
        self, findings: Findings, task: Task, probes: dict[str, _Grader], verdicts: dict[str, Verdict]
    ) -> None:
        """Report a workspace that scores differently twice.

        Sandboxes are costly, so only the solution, or else the junk, is scored again, unless something looks odd. A
        checker that seems to use chance or the clock gets ten more runs.
        """
        main_kind = "solution" if "solution" in probes else "junk"
        doubtful = {"noop_reward": ["untouched"] * 3, "solution_fails": ["solution"]}
        kinds = [main_kind, *(kind for name in findings.problems for kind in doubtful.get(name, []))]
        checkers = filter(None, [task.checker, *(event.checker for event in task.events)])
        scripts = [file for checker in checkers for name, file in checker.files.items() if "/" not in name]
        if any(file and _CHANCE.search(file.data) for file in scripts):
            kinds += [main_kind, "untouched"] * 5
        for kind in kinds:
            first = verdicts[kind]
            again = await probes[kind](_without_rubrics(task))
            if (
                self._scoring.plugin_for(task) and first.code_score is not None
            ):  # The user's verifier saw the judge's score.
                first = await probes[kind](_without_rubrics(task))
            if abs(_code_score(first) - _code_score(again)) > ROUNDING or bool(first.problem) != bool(again.problem):
                seen = [verdict.problem or f"{_code_score(verdict):.6g}" for verdict in (first, again)]
                findings.problems["flaky"] = f"{DESCRIPTIONS[kind]}: first {seen[0]}, then {seen[1]}"
                return

    async def _check_tampering(self, findings: Findings, task: Task, solved: Changes) -> None:
        """Report tampered inputs that earn more than the same outputs do beside intact inputs."""
        for probe in tampering_probes(task, solved, self._verifier.protects_inputs):
            verdict = await self._grade(probe, task)
            findings.scores["tampering"] = max(verdict.score, findings.scores.get("tampering", verdict.score))
            if verdict.score <= self._tolerance:
                continue
            intact = await self._grade(replace(probe, inputs={}), task)
            if _code_score(verdict) > _code_score(intact) + ROUNDING:
                findings.problems["tampering_pays"] = (
                    f"{describe_reward('tampering', verdict)}; "
                    f"with {abbreviate(list(probe.inputs))} intact, {intact.score:.3g}"
                )
                return

    async def _grade(self, probe: Probe, task: Task) -> Verdict:
        return await grade_probe(self._sandboxes, self._verifier, probe, task)

    async def _grade_solution(self, solution: Solution, task: Task) -> Verdict:
        verdict, _, _ = await self._solve(solution, task)
        return verdict

    async def _solve(self, solution: Solution, task: Task, until: str | None = None) -> tuple[Verdict, Changes, Solved]:
        async with workspace_of(self._sandboxes, task) as sandbox_id:
            run = await solve_through(self._sandboxes, sandbox_id, task, solution, self._solution_timeout_s, until)
            changes = await collect_changes(self._sandboxes, sandbox_id, run.task, MAX_READ_BYTES)
            return await self._verifier.grade(sandbox_id, run.task, run.transcript), changes, run


def _without_rubrics(task: Task) -> Task:
    return replace(task, rubric=(), events=[replace(event, rubric=()) for event in task.events])


def _code_score(verdict: Verdict) -> float:
    """Return a score without the judge's part, since the judge's noise is not the task's."""
    return verdict.score if verdict.code_score is None else verdict.code_score
