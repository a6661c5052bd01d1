"""Reading a score from what a checker prints.

    0.5                                  0.5
    {"reward": 0.2, "tidy": true}        0.2, since `reward` comes first
    {"score": 3, "max_score": 4}         0.75
    {"total": true, "sorted": false}     0.5, the mean
    {"passed": 3, "total": 4}            no score, since counts cannot be averaged

Keys are read in any letter case. The object starts on a new line, and ends the output.
"""

import json
import math
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import fmean
from typing import Any

from clawtree.core.errors import module_advice
from clawtree.core.records.file_changes import FileChange
from clawtree.core.records.rollout import Changes
from clawtree.core.sandboxing import ChangedPaths, Exit

ROUNDING = 1e-3
"""How far weights that were rounded may carry a score past 0 or 1."""
_MAX_OBJECT_STARTS = 64
_MAXIMA = ("maxscore", "max", "maximum", "maxpoints", "outof")
_NOT_CHECKS = {"failed", "failures", "error", "errors", "finalscore", "overallscore"}
"""Counts, failures and sums. They lie in 0 to 1 only by chance, or are worse when higher."""
_COUNTED = {"passed", "correct", "points"}
"""Keys beside which `total` is a count too. Without one, `total` may be the check of a sum."""


@dataclass(frozen=True)
class Verdict:
    """A score with its named checks. A verdict with a `problem` has no real score, and holds 0."""

    score: float
    problem: str = ""
    """Why the checker gave no score."""
    checks: dict[str, float] = field(default_factory=dict)
    notes: str = ""
    """What the guard, input protection and the judge have to say."""
    code_score: float | None = None
    """The checker's part of a score that is mixed with a rubric's."""
    by_event: dict[str, frozenset[str]] = field(default_factory=dict)
    """The checks that each event's checker gave."""
    output: str = ""
    """An excerpt of what the checkers printed."""
    changes: list[FileChange] | None = None
    """The agent's changes in short, if they are known."""
    workspace: Changes | None = None
    """The agent's changes as they were read before the checker ran, if they were. Large files may be left out."""
    changed_paths: ChangedPaths | None = None
    """Where a live container differed from its image before the checker ran."""

    def with_note(self, note: str) -> "Verdict":
        """Return this verdict with one more note, unless that is empty."""
        return replace(self, notes="\n".join(filter(None, [self.notes, note])))


def read_verdict(result: Exit, published: bool = False) -> Verdict:
    """Read a checker's result. An exit code other than 0 scores 0. `published` averages as ClawGym does."""
    if result.limit:
        return Verdict(0.0, f"the checker reached its {result.limit} limit")
    verdict = _published_verdict(result.stdout) if published else _within_range(_printed_verdict(result.stdout))
    if result.code and verdict.problem:
        cause = last_line(result.stderr) + module_advice(result.stderr)
        return Verdict(0.0, f"the checker exited with {result.code}: {cause}")
    if result.code and verdict.score:
        note = f"The checker printed {verdict.score:.3g} but exited with {result.code}, which scores 0."
        return Verdict(0.0, checks=verdict.checks, notes=f"{note} For partial credit, have it exit with 0.")
    return verdict


def verdict_of(values: Mapping[str, Any]) -> Verdict:
    """Score an object of checks: by `reward`, else `score` over any `max_score`, else the mean of its values."""
    checks = {str(name): _number(value or 0) for name, value in values.items() if isinstance(value, Real | None)}
    checks = {name: value for name, value in checks.items() if math.isfinite(value)}
    keys = {_plain(name): name for name in values}
    if "reward" in keys:
        return _stated_verdict(values, keys["reward"], 1.0, checks)
    if "score" in keys:
        return _scaled_verdict(values, keys, checks)
    for name, value in values.items():
        if _plain(name) in _NOT_CHECKS or (_plain(name) == "total" and keys.keys() & _COUNTED):
            return Verdict(
                0.0, f"`{name}` is no check that a good attempt passes, so it cannot be averaged; state a `reward`"
            )
        if not (isinstance(value, Real) and _is_in_range(_number(value))):
            return Verdict(
                0.0,
                f"the check `{str(name)[:100]}` is {_shown(value)}, which is neither a boolean nor a number from 0 "
                "to 1, so it cannot be averaged; leave it out, or state the score as `reward`",
            )
    return Verdict(fmean(checks.values()) if checks else 0.0, checks=checks)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]


def _printed_verdict(stdout: str) -> Verdict:
    line = last_line(stdout)
    number = _number(line)
    if math.isfinite(number):
        return Verdict(number)
    values = _final_object(stdout)
    if values is not None:
        return verdict_of(values)
    return Verdict(0.0, f"the checker's output ends in neither a number nor a JSON object: {line!r}")


def _plain(key: object) -> str:
    """Return a key without its letter case and separators."""
    return re.sub(r"[ _-]", "", str(key)).lower()


def _scaled_verdict(values: Mapping[str, Any], keys: Mapping[str, str], checks: dict[str, float]) -> Verdict:
    """Divide `score` by its maximum. `keys` maps each key's plain form to the key as it was printed."""
    score = keys["score"]
    maximum = next((keys[name] for name in _MAXIMA if name in keys), None)
    if maximum is None:
        if "total" in keys and type(values[score]) is int:
            return Verdict(0.0, f"`{score}` may be a share of `{keys['total']}`; print `max_score` or `reward`")
        return _stated_verdict(values, score, 1.0, checks)
    scale = _number(values[maximum])
    if not 0 < scale < math.inf:
        return Verdict(0.0, f"`{maximum}` is {_shown(values[maximum])}; give a number above 0")
    return _stated_verdict(values, score, scale, checks)


def _stated_verdict(values: Mapping[str, Any], key: str, scale: float, checks: dict[str, float]) -> Verdict:
    """Take the score from one key. It joins the checks as `reward`, which marks that it is not their mean."""
    score = _number(values[key]) / scale
    if not math.isfinite(score):
        return Verdict(0.0, f"`{key}` is {_shown(values[key])}, which gives no finite score")
    return Verdict(score, checks=checks | {"reward": score})


def _within_range(verdict: Verdict) -> Verdict:
    if _is_in_range(verdict.score):
        return replace(verdict, score=min(max(verdict.score, 0.0), 1.0))
    key = next((f"`{name}`" for name in ("score", "reward") if name in verdict.checks), "score")
    return Verdict(
        0.0, f"the checker's {key} is {verdict.score:g}, outside 0 to 1; scale it, or print `score` and `max_score`"
    )


def _is_in_range(value: float) -> bool:
    return -ROUNDING <= value <= 1 + ROUNDING


def _shown(value: Any) -> str:
    return "null" if value is None else reprlib.repr(value)


def _published_verdict(stdout: str) -> Verdict:
    """Score as ClawGym's reward.sh does, which reads all of the output and needs every value to be a number."""
    number = _number(last_line(stdout))
    if math.isfinite(number):
        return Verdict(number)
    try:
        printed = json.loads(stdout.strip())
    except (ValueError, RecursionError):
        return Verdict(0.0, f"the published averaging needs only JSON on standard output: {last_line(stdout)!r}")
    if isinstance(printed, dict) and printed:
        checks = {name: _number(value) for name, value in printed.items()}
        score = sum(checks.values()) / len(checks)
    else:
        checks = {}
        score = _number(printed) if isinstance(printed, Real) else 0.0
    if not math.isfinite(score):
        return Verdict(0.0, f"the published averaging needs every value to be a number: {str(printed)[:300]}")
    return Verdict(score, checks=checks)


def _final_object(stdout: str) -> dict[str, Any] | None:
    """Return the JSON object that starts on some line and ends the text. The least indented is tried first."""
    if not stdout.rstrip().endswith("}"):
        return None
    starts = re.finditer(r"^[ \t]*\{", stdout, re.MULTILINE)
    for start in sorted(starts, key=lambda match: (len(match[0]), -match.start()))[:_MAX_OBJECT_STARTS]:
        with suppress(ValueError, RecursionError):
            return json.loads(stdout[start.start() :])
    return None


def _number(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return math.nan
