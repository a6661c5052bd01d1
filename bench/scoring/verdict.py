"""From what a checker prints to a score."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from clawtree.core.sandboxing import Exit

_MAX_OBJECT_STARTS = 64


@dataclass(frozen=True)
class Verdict:
    score: float
    problem: str = ""
    """Why the checker gave no score."""
    checks: dict[str, float] = field(default_factory=dict)
    notes: str = ""
    """The judge's."""
    code_score: float | None = None
    """The checker's part of a score that is mixed with a rubric's."""
    by_event: dict[str, frozenset[str]] = field(default_factory=dict)
    """The checks that each event's checker gave."""


def read_verdict(result: Exit, published: bool = False) -> Verdict:
    if result.limit:
        return Verdict(0.0, f"the checker reached its {result.limit} limit")
    line = last_line(result.stdout)
    if math.isfinite(number := _number(line)):
        verdict = Verdict(number)
    elif published:
        verdict = _published_verdict(result.stdout)
    elif (values := _final_object(result.stdout)) is not None:
        verdict = verdict_of(values)
    else:
        verdict = Verdict(0.0, f"the checker's output ends in neither a number nor a JSON object: {line!r}")
    if result.code and verdict.problem:
        return Verdict(0.0, f"the checker exited with {result.code}: {last_line(result.stderr)}")
    return Verdict(0.0, checks=verdict.checks) if result.code else verdict


def verdict_of(values: Mapping[str, Any]) -> Verdict:
    """The `reward` key or, without one, the mean of the numbers and booleans. `None` is a failed check."""
    checks = {str(name): _number(value or 0) for name, value in values.items() if isinstance(value, Real | None)}
    if "reward" in values:
        score = _number(values["reward"])
    elif checks:
        score = sum(checks.values()) / len(checks)
    else:
        score = math.nan if values else 0.0
    if not math.isfinite(score):
        return Verdict(0.0, f"the checks give no finite score: {str(dict(values))[:300]}")
    return Verdict(score, checks={name: value for name, value in checks.items() if math.isfinite(value)})


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]


def _published_verdict(stdout: str) -> Verdict:
    """ClawGym's wrapper reads all of the output, and fails on any value that is not a number."""
    try:
        printed = json.loads(stdout.strip())
    except (ValueError, RecursionError):
        return Verdict(0.0, f"the published averaging needs only JSON on standard output: {last_line(stdout)!r}")
    if isinstance(printed, dict) and printed:
        checks = {name: _number(value) for name, value in printed.items()}
        score = sum(checks.values()) / len(checks)
    else:
        checks, score = {}, _number(printed) if isinstance(printed, Real) else 0.0
    if not math.isfinite(score):
        return Verdict(0.0, f"the published averaging needs every value to be a number: {str(printed)[:300]}")
    return Verdict(score, checks=checks)


def _final_object(stdout: str) -> dict[str, Any] | None:
    """The JSON object that starts on some line, and ends the text. The least indented lines are tried first."""
    starts = list(re.finditer(r"^[ \t]*\{", stdout, re.MULTILINE)) if stdout.rstrip().endswith("}") else []
    for start in sorted(starts, key=lambda match: (len(match[0]), -match.start()))[:_MAX_OBJECT_STARTS]:
        with suppress(ValueError, RecursionError):
            return json.loads(stdout[start.start() :])
    return None


def _number(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return math.nan
