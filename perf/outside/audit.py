"""Checking from the run folder that every acknowledged reward is stored once, and that none is trained twice."""

import json
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from clawtree.api import read_rollouts


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def audit(run_dir: Path, receipts: list[dict[str, Any]]) -> dict[str, int]:
    """Return the counts of the run's rewards. `receipts` are those that its clients were given.

    The learner's own metrics must agree with the buffer's list of each step's rollouts.
    """
    rollouts = list(read_rollouts(run_dir))
    scores = {rollout.id: rollout.score for rollout in rollouts}
    handed_over = read_lines(run_dir / "rollouts/trained.jsonl")
    steps: list[list[str]] = []
    for line in handed_over:
        steps[line["step"] - 1 :] = [[name for group in line["groups"] for name in group]]
    trained = Counter(name for step in steps for name in step)
    listed = [(len(step), round(fmean(scores[name] or 0 for name in step), 9)) for step in steps]
    learnt = [(line["rollouts"], round(line["reward"], 9)) for line in read_lines(run_dir / "metrics.jsonl")]
    rewarded = {rollout.id for rollout in rollouts if rollout.phase == "train" and rollout.score is not None}
    return {
        "acknowledged": len(receipts),
        "acknowledged_but_not_stored": sum(scores.get(each["id"], "absent") != each["score"] for each in receipts),
        "stored_twice": len(rollouts) - len(scores),
        "trained": len(trained),
        "trained_twice": sum(count > 1 for count in trained.values()),
        "steps_unlike_the_learners": sum(a != b for a, b in zip(listed, learnt, strict=True)),
        "steps_undone_by_a_kill": len(handed_over) - len(steps),
        "rewarded_but_not_trained": len(rewarded - trained.keys()),
    }


FAULTS = ("acknowledged_but_not_stored", "stored_twice", "trained_twice", "steps_unlike_the_learners")
"""The counts that must be 0."""
