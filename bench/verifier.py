"""Scoring a workspace with its task's checker, on a fresh root."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.task import Task
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.core.sandboxing import Command, Exit, File, Sandboxes

_FOLDER = "/opt/verifier"


@dataclass(frozen=True)
class Verdict:
    score: float
    problem: str = ""
    """Why the checker gave no score."""


async def require_working_checker(sandboxes: Sandboxes, task: Task, timeout_s: float) -> None:
    """A checker that gives no score for the untouched task would fault only the failures, and so inflate means."""
    untouched = await sandboxes.create(task.workdir, task.files, task.environment)
    try:
        verdict = _read_verdict(await sandboxes.run(untouched, _checker_command(task, [], timeout_s)))
    finally:
        await sandboxes.destroy(untouched)
    if verdict.problem:
        raise Fault("checker", f"task {task.id} fails even untouched, where it should print 0: {verdict.problem}")


async def verify(
    sandboxes: Sandboxes, box: str, task: Task, transcript: Sequence[Message], timeout_s: float
) -> Verdict:
    """A checker that fails is the agent's doing, and scores 0, only if it still works on the untouched task."""
    verdict = _read_verdict(await sandboxes.run(box, _checker_command(task, transcript, timeout_s)))
    if verdict.problem:
        await require_working_checker(sandboxes, task, timeout_s)
    return verdict


def _checker_command(task: Task, transcript: Sequence[Message], timeout_s: float) -> Command:
    replies = [message.content for message in transcript if message.role == "assistant"]
    payload = {
        "task_id": task.id,
        "user_query": task.prompt,
        "metadata": task.metadata,
        "final_message": replies[-1] if replies else "",
        "transcript": transcript,
    }
    own_files = {
        "payload.json": File(json.dumps(payload, default=vars).encode()),
        "sitecustomize.py": _shipped("checker_site.py"),
        "guard.sh": _shipped("checker_guard.sh"),
    }
    return Command(
        ["sh", f"{_FOLDER}/guard.sh", task.checker.folder, *task.checker.argv],
        env={"OPENCLAW_REWARD_PAYLOAD": f"{_FOLDER}/payload.json", "PYTHONPATH": _FOLDER},
        folders={task.checker.folder: task.checker.files, _FOLDER: own_files},
        timeout_s=timeout_s,
    )


@functools.cache
def _shipped(name: str) -> File:
    return File(Path(__file__).with_name(name).read_bytes())


def _read_verdict(result: Exit) -> Verdict:
    if result.limit:
        return Verdict(0.0, f"the checker reached its {result.limit} limit")
    line = _last_line(result.stdout)
    try:
        score = float(line)
    except ValueError:
        score = math.nan
    if math.isfinite(score):
        return Verdict(0.0 if result.code else score)
    if result.code:
        return Verdict(0.0, f"the checker exited with {result.code}: {_last_line(result.stderr)}")
    return Verdict(0.0, f"the checker's last line is not a number: {line!r}")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]
