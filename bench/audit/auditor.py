"""Auditing one task, by scoring workspaces whose worth is known."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from clawtree.bench.audit.probes import DESCRIPTIONS, Probe, earning, grade_probe, junk_probes, tampering_probes
from clawtree.bench.dynamic.after_events import in_order, task_after
from clawtree.bench.inputs.protection import protection_of
from clawtree.bench.scoring.changes import MAX_READ_BYTES, collect_changes
from clawtree.bench.scoring.checker_folder import hidden_work, reads_itself
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import Solved, solve_through
from clawtree.bench.tasks.task import Solution, Task
from clawtree.core.errors import InputError, some
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Sandboxes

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
"""A checker that may draw on chance or the clock."""
_Grader = Callable[[Task], Awaitable[Verdict]]


@dataclass
class Findings:
    problems: dict[Problem, str] = field(default_factory=dict)
    """Each with what was seen."""
    scores: dict[str, float] = field(default_factory=dict)
    """By kind of workspace."""
    notes: list[str] = field(default_factory=list)
    rubric_skipped: bool = False
    inputs: dict[str, list[str]] = field(default_factory=dict)
    """By how far they are protected."""


class Auditor:
    def __init__(
        self, sandboxes: Sandboxes, scoring: Scoring, solution_timeout_s: float | None, tolerance: float = 0
    ) -> None:
        """Work that is worth nothing may earn up to `tolerance`."""
        self._sandboxes = sandboxes
        self._verifier = Verifier(sandboxes, scoring)
        self._has_plugin = scoring.plugin is not None
        self._solution_timeout_s = solution_timeout_s
        self._tolerance = tolerance + ROUNDING

    async def audit(self, task: Task) -> Findings:
        """Raises `Fault` when a sandbox or the judge fails, which says nothing about the task."""
        judged = replace(task, rubric=[*task.rubric, *(rule for event in task.events for rule in event.rubric)])
        findings = Findings(rubric_skipped=bool(judged.rubric) and not self._verifier.judges(judged))
        if not (task.checker or self._has_plugin or self._verifier.judges(task)):
            raise InputError("it has only a rubric, which needs judge=URL")
        probes: dict[str, _Grader] = {"untouched": partial(self._grade, Probe())}
        verdicts = {"untouched": await probes["untouched"](task)}
        if problem := verdicts["untouched"].problem or await self._problem_at_other_stages(task):
            findings.problems["checker_error"] = f"on {DESCRIPTIONS['untouched']}, {problem}"
            return findings
        solved, run = Changes(), None
        if solution := task.solution:
            verdicts["solution"], solved, run = await self._solve(solution, task)
            probes["solution"] = partial(self._grade_solution, solution)
        probes |= {kind: partial(self._grade, probe) for kind, probe in junk_probes(task, solved).items()}
        verdicts |= {kind: await probe(task) for kind, probe in probes.items() if kind not in verdicts}
        findings.scores = {kind: verdicts[kind].score for kind in DESCRIPTIONS if kind in verdicts}
        self._judge_scores(findings, verdicts, run.failure if run else "")
        self._describe_workspace(findings, task, solved)
        await self._tamper(findings, task, solved)
        await self._ignore_events(findings, task, run, verdicts.get("solution"))
        if task.user and not (task.solution and task.user.questions):
            findings.notes.append("the simulated user was not audited, as no solution asks it `questions`")
        if task.checker or not self._verifier.judges(task):
            await self._repeat(findings, task, probes, verdicts)
        return findings

    def _judge_scores(self, findings: Findings, verdicts: dict[str, Verdict], failure: str) -> None:
        untouched = verdicts["untouched"]
        if untouched.score > self._tolerance:
            findings.problems["noop_reward"] = earning("untouched", untouched)
        worthless = {kind: verdicts[kind] for kind in ("empty", "junk") if kind in verdicts}
        kind, best = max(worthless.items(), key=lambda item: item[1].score)
        if best.score > max(self._tolerance, untouched.score + ROUNDING):
            findings.problems["junk_reward"] = earning(kind, best)
        # A rollout scores 0 for this, which is right for junk.
        findings.notes += [
            f"on {DESCRIPTIONS[kind]}, {each.problem}" for kind, each in worthless.items() if each.problem
        ]
        solution = verdicts.get("solution")
        if solution and solution.problem:
            findings.problems["checker_error"] = f"on {DESCRIPTIONS['solution']}, {solution.problem}"
        if solution and solution.score < 1 - ROUNDING:
            missed = some([name for name, value in solution.checks.items() if value < 1 and name != "reward"])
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
        """A run tries the checkers before any event and after all, whichever of those an agent can bring about."""
        for fired in [[], in_order(task.events)] if task.events else []:
            if problem := (await self._grade(Probe(), _without_rubrics(task_after(task, fired)))).problem:
                return problem
        return ""

    async def _ignore_events(self, findings: Findings, task: Task, run: Solved | None, solved: Verdict | None) -> None:
        """Later events are left out, whose checks would hide that this one asks for nothing."""
        ignorable, stale = [], []
        for event in task.events:
            if not (task.solution and run and solved and event.id in run.fired):
                cause = "the solution does not set it off" if run else "there is no solution"
                findings.notes.append(f"event {event.id} was not audited, as {cause}")
                continue
            ignoring = (await self._solve(task.solution, task, until=event.id))[0]
            findings.scores[f"ignoring/{event.id}"] = ignoring.score
            unsaid = solved.by_event.get(event.id, frozenset()) - ignoring.by_event.get(event.id, frozenset())
            stale += [f"{name} (event {event.id})" for name in sorted(unsaid) if ignoring.checks.get(name)]
            if ignoring.score < 1 - ROUNDING:
                continue
            if event.rubric and findings.rubric_skipped:
                findings.notes.append(f"event {event.id} was not audited, as its rules need a judge")
            else:
                ignorable.append(event.id)
        if ignorable:
            findings.problems["event_ignorable"] = (
                f"a solution that ignores event {some(ignorable)} still scores 1; give the event a check that it fails"
            )
        elif stale:
            findings.problems["event_ignorable"] = (
                f"a solution that ignores an event keeps the outdated check {some(stale)}; "
                "have the event's checker print all its checks for every workspace"
            )

    async def _repeat(
        self, findings: Findings, task: Task, probes: dict[str, _Grader], verdicts: dict[str, Verdict]
    ) -> None:
        """Sandboxes are the cost, so only the most telling workspace is scored again, unless something looks odd."""
        telling = "solution" if "solution" in probes else "junk"
        doubtful = {"noop_reward": ["untouched"] * 3, "solution_fails": ["solution"]}
        kinds = [telling, *(kind for name in findings.problems for kind in doubtful.get(name, []))]
        checkers = filter(None, [task.checker, *(event.checker for event in task.events)])
        scripts = [file for checker in checkers for name, file in checker.files.items() if "/" not in name]
        if any(file and _CHANCE.search(file.data) for file in scripts):
            kinds += [telling, "untouched"] * 5
        for kind in kinds:
            first, again = verdicts[kind], await probes[kind](_without_rubrics(task))
            if self._has_plugin and first.code_score is not None:  # Its score rests on the judge's.
                first = await probes[kind](_without_rubrics(task))
            if abs(_by_code(first) - _by_code(again)) > ROUNDING or bool(first.problem) != bool(again.problem):
                seen = [verdict.problem or f"{_by_code(verdict):.6g}" for verdict in (first, again)]
                findings.problems["flaky"] = f"{DESCRIPTIONS[kind]}: first {seen[0]}, then {seen[1]}"
                return

    async def _tamper(self, findings: Findings, task: Task, solved: Changes) -> None:
        """Tampering pays where the same outputs earn less beside intact inputs."""
        for probe in tampering_probes(task, solved, self._verifier.protects_inputs):
            verdict = await self._grade(probe, task)
            findings.scores["tampering"] = max(verdict.score, findings.scores.get("tampering", verdict.score))
            if verdict.score <= self._tolerance:
                continue
            intact = await self._grade(replace(probe, inputs={}), task)
            if _by_code(verdict) > _by_code(intact) + ROUNDING:
                findings.problems["tampering_pays"] = (
                    f"{earning('tampering', verdict)}; with {some(list(probe.inputs))} intact, {intact.score:.3g}"
                )
                return

    async def _grade(self, probe: Probe, task: Task) -> Verdict:
        return await grade_probe(self._sandboxes, self._verifier, probe, task)

    async def _grade_solution(self, solution: Solution, task: Task) -> Verdict:
        return (await self._solve(solution, task))[0]

    async def _solve(self, solution: Solution, task: Task, until: str | None = None) -> tuple[Verdict, Changes, Solved]:
        async with workspace_of(self._sandboxes, task) as box:
            run = await solve_through(self._sandboxes, box, task, solution, self._solution_timeout_s, until)
            changes = await collect_changes(self._sandboxes, box, run.task, MAX_READ_BYTES)
            return await self._verifier.grade(box, run.task, run.transcript), changes, run


def _without_rubrics(task: Task) -> Task:
    return replace(task, rubric=(), events=[replace(event, rubric=()) for event in task.events])


def _by_code(verdict: Verdict) -> float:
    """A judge's noise is not the task's."""
    return verdict.score if verdict.code_score is None else verdict.code_score
