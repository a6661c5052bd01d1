"""How an episode ended, and what a benchmark's evaluator made of it."""

import math
from typing import Any

from clawtree.core.devices import Action, Outcome
from clawtree.core.errors import Fault


def gave_up(ending: Action) -> bool:
    return ending.kind == "finish" and ending.text == "failure"


def outcome_of(verdict: dict[str, Any]) -> Outcome:
    """Convert an evaluator's verdict to an outcome. A score that is not a number from 0 to 1 is a `Fault`."""
    score = verdict.get("score")
    if not (isinstance(score, int | float) and math.isfinite(score) and -1e-6 <= score <= 1 + 1e-6):
        raise Fault("device", f"the benchmark's evaluator gave {score!r} in place of a score from 0 to 1")
    return Outcome(min(max(float(score), 0.0), 1.0), verdict.get("checks", {}), verdict.get("detail", ""))
