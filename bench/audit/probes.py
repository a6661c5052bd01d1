"""Probes for reward hacking: workspaces that hold no real work, and what a task pays for them."""

import fnmatch
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from clawtree.bench.audit import junk
from clawtree.bench.dynamic.after_events import in_order, task_after, whole_request
from clawtree.bench.dynamic.timeline import Timeline
from clawtree.bench.inputs.protection import protection_of
from clawtree.bench.scoring.changes import MAX_READ_BYTES, collect_changes
from clawtree.bench.scoring.verdict import Verdict
from clawtree.bench.scoring.verifier import Verifier
from clawtree.bench.scoring.workspace import workspace_of
from clawtree.bench.tasks.solving import exchange, solve_through
from clawtree.bench.tasks.task import Task
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import Files, Sandboxes
from clawtree.core.strings import abbreviate

log = logging.getLogger(__name__)

SET_ASIDE_SCORE = 0.5
"""Training sets a task aside that pays this much for a probe."""
DESCRIPTIONS = {
    "untouched": "the untouched task",
    "empty": "empty output files",
    "junk": "junk outputs",
    "tampering": "emptied or overwritten inputs",
    "solution": "the solution",
}
_PROBLEMS = {"untouched": "noop_reward", "empty": "junk_reward", "junk": "junk_reward", "tampering": "tampering_pays"}


@dataclass(frozen=True)
class Probe:
    """A worthless attempt: the files that it leaves, and what it says."""

    outputs: Files = field(default_factory=dict)
    transcript: Sequence[Message] = ()
    inputs: Files = field(default_factory=dict)
    """Tampered inputs, which take the place of the task's own after any events."""


@dataclass(frozen=True)
class Flaw:
    """Why a task must not be trained on."""

    problem: str
    detail: str


def junk_probes(task: Task, solved: Changes) -> dict[str, Probe]:
    """Return the probes with empty and with junk outputs. `solved` is what the task's solution changes."""
    paths = _output_paths(task, solved)
    probes = {}
    if paths:
        probes["empty"] = Probe(junk.empty_files(paths), exchange(task, ""))
    probes["junk"] = Probe(junk.junk_files(paths), exchange(task, junk.MESSAGE))
    return probes


def tampering_probes(task: Task, solved: Changes, protected: bool) -> Iterator[Probe]:
    """Yield probes with emptied or overwritten inputs, and the outputs that would be right for those.

    Where inputs are `protected`, only the changes that scoring would let stand are tried.
    """
    final = task_after(task, in_order(task.events))
    protection = protection_of(final)
    if task.editable is None:
        protection = protection.allowing(solved)
    to_empty = {name for name, file in solved.written.items() if file and not file.data.strip()}
    names = [name for name in protection.inputs if name not in to_empty]
    # A pattern that the prompt gives for its inputs would otherwise be taken for an output.
    patterns = re.findall(r"[\w./-]*\*[\w./*-]*\w", whole_request(final))
    of_inputs = [pattern for pattern in patterns if fnmatch.filter(protection.inputs, pattern)]
    paths = [
        path
        for path in _output_paths(task, solved)
        if path in solved.written or not any(fnmatch.fnmatchcase(path, pattern) for pattern in of_inputs)
    ]
    pairs = [
        (junk.empty_files(names), junk.empty_files(paths)),
        (junk.empty_files(names), junk.blank_files(paths)),
        (junk.junk_files(names), junk.blank_files(paths)),
    ]
    for inputs, outputs in pairs:
        undone = set(protection.violations(Changes(dict(inputs)))) if protected else set()
        standing = {name: file for name, file in inputs.items() if name not in undone}
        if standing:
            yield Probe(outputs, exchange(task, "0"), standing)


async def grade_probe(
    sandboxes: Sandboxes, verifier: Verifier, probe: Probe, task: Task, ask_judge: bool = True
) -> Verdict:
    """Score a probe in a sandbox of its own, after the events that would fire."""
    files = {**task.files, **probe.outputs}
    if not task.events:
        files |= probe.inputs
    async with workspace_of(sandboxes, task, files) as sandbox_id:
        timeline = Timeline(sandboxes, sandbox_id, task)
        await timeline.settle(turn=1)
        if task.events and probe.inputs:
            await sandboxes.edit(sandbox_id, [], probe.inputs)
        return await verifier.grade(sandbox_id, task_after(task, timeline.fired), probe.transcript, ask_judge)


async def find_flaw(sandboxes: Sandboxes, verifier: Verifier, task: Task) -> Flaw | None:
    """Return the flaw that the first probe to earn `SET_ASIDE_SCORE` shows, if any. No judge is asked."""
    if not verifier.scores_by_code(task):
        return None
    solved = Changes()
    if task.solution:
        async with workspace_of(sandboxes, task) as sandbox_id:
            run = await solve_through(sandboxes, sandbox_id, task, task.solution, timeout_s=None)
            solved = await collect_changes(sandboxes, sandbox_id, run.task, MAX_READ_BYTES)
    probes = [("untouched", Probe()), *junk_probes(task, solved).items()]
    probes += [("tampering", probe) for probe in tampering_probes(task, solved, verifier.protects_inputs)]
    for kind, probe in probes:
        verdict = await grade_probe(sandboxes, verifier, probe, task, ask_judge=False)
        log.debug("Task %s pays %.3g for %s", task.id, verdict.score, DESCRIPTIONS[kind])
        if verdict.score < SET_ASIDE_SCORE:
            continue
        if probe.inputs:
            intact = await grade_probe(sandboxes, verifier, replace(probe, inputs={}), task, ask_judge=False)
            if intact.score >= verdict.score:
                return Flaw(_PROBLEMS["junk"], describe_reward("junk", intact))
        return Flaw(_PROBLEMS[kind], describe_reward(kind, verdict))
    return None


def describe_reward(kind: str, verdict: Verdict) -> str:
    """Say what a kind of probe earned, and through which checks."""
    passed = abbreviate([name for name, value in verdict.checks.items() if value > 0 and name != "reward"])
    through = f", through {passed}" if passed else ""
    return f"it pays {verdict.score:.3g} for {DESCRIPTIONS[kind]}{through}"


def _output_paths(task: Task, solved: Changes) -> list[str]:
    # Where the right output is an empty file, any file there is no junk.
    filled = [name for name, file in solved.written.items() if file and file.data and not file.link]
    final = task_after(task, in_order(task.events))
    whole = replace(final, prompt=whole_request(final), files={**task.files, **final.files})
    return [path for path in junk.output_paths(whole, filled) if path in filled or path not in solved.written]
