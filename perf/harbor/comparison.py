"""Which tasks can be compared, and whether their scores are equal. Harbor's attempts alone decide the first."""

import math
from collections.abc import Mapping
from typing import Any

from perf.harbor.runners import Attempt, Attempts


def reason_to_leave_out(harbor: Attempts) -> str:
    """Return why equal scores on this task would prove nothing, or the empty string."""
    untouched = harbor["untouched"]
    solved = harbor["solved"]
    if untouched.score is None:
        return f"Harbor gave the untouched task no score: {untouched.detail}"
    if solved.score is None:
        return f"Harbor gave the solution no score: {solved.detail}"
    if solved.score <= untouched.score:
        return f"Harbor gave the solution {solved.score:g} and the untouched task {untouched.score:g}: {solved.detail}"
    return ""


def compare(harbor: Mapping[str, Attempts], ours: Mapping[str, Mapping[str, Attempts]]) -> dict[str, Any]:
    """Return the report. `harbor` is by task, and `ours` by kind of sandbox and then by task."""
    tasks = {}
    left_out = {}
    for name, expected in harbor.items():
        if reason := reason_to_leave_out(expected):
            left_out[name] = reason
            continue
        found = {kind: attempts[name] for kind, attempts in ours.items()}
        scores = {
            runner: {state: attempt.score for state, attempt in attempts.items()}
            for runner, attempts in ({"harbor": expected} | found).items()
        }
        differences = {
            f"{kind} {state}": attempts[state].detail
            for kind, attempts in found.items()
            for state in expected
            if not _same(expected[state], attempts[state])
        }
        tasks[name] = {"equal": not differences, "scores": scores, "differences": differences}
    equal = sum(task["equal"] for task in tasks.values())
    return {"compared": len(tasks), "equal": equal, "tasks": tasks, "left_out": left_out}


def as_text(report: Mapping[str, Any]) -> str:
    lines = []
    for name, task in report["tasks"].items():
        pairs = [f"{runner} {pair['untouched']} to {pair['solved']}" for runner, pair in task["scores"].items()]
        lines.append(f"{'equal' if task['equal'] else 'DIFFERS':8} {name}: {', '.join(pairs)}")
        lines += [f"         {attempt}: {detail}" for attempt, detail in task["differences"].items()]
    lines += [f"left out {name}: {reason}" for name, reason in report["left_out"].items()]
    lines.append(f"compared {report['compared']}, equal {report['equal']}")
    return "\n".join(lines)


def _same(first: Attempt, second: Attempt) -> bool:
    return first.score is not None and second.score is not None and math.isclose(first.score, second.score)
