"""A task of several steps, each of which is prepared, worked on and checked in turn in one sandbox.

The steps end early at one that misses its `min_scores`, as in Harbor. They also end at one that cannot be prepared or
checked. Harbor leaves such a step out of the mean. Here it and all later ones score 0, or breaking it would be a way
around them.
"""

import posixpath
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from statistics import fmean

from clawtree.bench.scoring.checking import Checking
from clawtree.bench.scoring.verdict import Verdict, last_line
from clawtree.bench.scoring.workspace import CHORE_TIMEOUT_S, is_healthy
from clawtree.bench.tasks.task import Step, Task
from clawtree.bench.tasks.time_limit import DEFAULT_TIMEOUT_S
from clawtree.core.errors import Fault
from clawtree.core.records.excerpts import excerpt
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Command, Sandboxes

Work = Callable[[Task], Awaitable[Sequence[Message]]]
"""Does one step, which it is given as a task of its own, and returns the transcript."""
_SETUP = "setup.sh"


async def work_through(sandboxes: Sandboxes, sandbox_id: str, task: Task, work: Work | None) -> Task:
    """Take a sandbox through a task's steps, and return the task with its verdict. Without `work`, nothing is done."""
    verdicts: dict[str, Verdict] = {}
    for step in task.steps:
        if problem := await _prepare(sandboxes, sandbox_id, step):
            if not verdicts:  # No agent has been there yet.
                raise Fault("sandbox", f"step {step.name} of task {task.id} cannot begin: {problem}")
            verdicts[step.name] = Verdict(0.0, problem)
            break
        alone = _as_task(task, step)
        transcript = await work(alone) if work else []
        checked = await Checking(sandboxes).run(sandbox_id, alone, step.checker, transcript, step is task.steps[-1])
        verdicts[step.name] = checked.verdict
        if checked.verdict.problem or not _may_go_on(step, checked.verdict):
            break
    if any(verdict.problem for verdict in verdicts.values()):
        verdicts |= {step.name: Verdict(0.0) for step in task.steps[len(verdicts) :]}
    return replace(task, checked=_combined(verdicts, task.final_step_scores))


def _as_task(task: Task, step: Step) -> Task:
    return replace(
        task,
        prompt=step.prompt,
        checker=step.checker,
        solution=step.solution,
        phase=step.phase,
        timeout_s=step.timeout_s,
        steps=(),
    )


async def _prepare(sandboxes: Sandboxes, sandbox_id: str, step: Step) -> str:
    """Give a step its files, run its setup and wait for its health check. Return what went wrong, if anything."""
    user = step.phase.user
    if step.files:
        where = await sandboxes.run(sandbox_id, Command(["sh", "-c", "pwd"], timeout_s=CHORE_TIMEOUT_S))
        workdir = where.stdout.strip()
        if not (workdir.startswith("/") and workdir.isprintable()):
            return "the workspace is gone"
        await sandboxes.copy_in(sandbox_id, {posixpath.join(workdir, name): file for name, file in step.files.items()})
        if _SETUP in step.files:
            setup = Command(["bash", posixpath.join(workdir, _SETUP)], user=user, timeout_s=DEFAULT_TIMEOUT_S)
            result = await sandboxes.run(sandbox_id, setup)
            if result.code or result.limit:
                return f"{_SETUP} exited with {result.code}: {last_line(result.stderr)}"
    if step.health and not await is_healthy(sandboxes, sandbox_id, step.health, user):
        return "its health check does not pass"
    return ""


def _may_go_on(step: Step, verdict: Verdict) -> bool:
    rewards = verdict.checks or {"reward": verdict.score}
    return all(name in rewards and rewards[name] >= least for name, least in step.min_scores.items())


def _combined(verdicts: dict[str, Verdict], final: bool) -> Verdict:
    """Return the verdict of all steps. Only the first step's problem is the checker's, since no agent came before."""
    first_name, first = next(iter(verdicts.items()))
    if first.problem:
        return replace(first, problem=f"in step {first_name}, {first.problem}")
    scores = [verdict.score for verdict in verdicts.values()]
    score = scores[-1] if final else fmean(scores)
    output = excerpt("\n".join(f"Step {name}:\n{each.output}" for name, each in verdicts.items() if each.output))
    combined = Verdict(score, checks={"reward": score}, output=output)
    for name, verdict in verdicts.items():
        combined.checks[f"step/{name}"] = verdict.score
        combined.checks.update(
            {f"step/{name}/{key}": value for key, value in verdict.checks.items() if key != "reward"}
        )
        combined = combined.with_note(verdict.notes)
        if verdict.problem:
            combined = combined.with_note(f"Step {name} scores 0: {verdict.problem}.")
    return combined
