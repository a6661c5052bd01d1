"""What an evaluation says about the tasks as they are now."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clawtree.bench.metrics import task_means
from clawtree.core.storage.rollout_log import read_rollouts
from clawtree.core.storage.run_folder import invalidated_rollouts
from clawtree.jobs.evaluate.results import read_results

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskScores:
    """One model's results on one task."""

    mean: float | None = None
    why_missing: str = ""
    """The reason, if there is no mean."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """Each attempt's score, by harness."""
    checks: dict[str, float] = field(default_factory=dict)
    """The best result of each named check, over all attempts."""
    truncated: bool = False
    """Whether any reply ran into its token limit."""


@dataclass(frozen=True)
class ModelScores:
    """One model's evaluation, with its results on each task by id."""

    run: Path
    settings: dict[str, Any]
    tasks: dict[str, TaskScores]


def read_scores(run: Path, digests: Mapping[str, str]) -> ModelScores:
    """Return a run's results on the tasks with these digests, by id. A score on other content does not count."""
    results = read_results(run)
    if not results.launch:
        log.warning("%s was stored without digests, so its tasks are matched by id alone", run)
    scored_as = results.launch.digests if results.launch else {}
    means = task_means(results.scores)
    checks, faults, truncated = _scan_rollouts(run)

    def scores_of(task: str) -> TaskScores:
        if scored_as.get(task, digests[task]) != digests[task]:
            return TaskScores(why_missing="scored before the task changed")
        if task not in means and task in faults:
            return TaskScores(why_missing=f"every attempt faulted ({faults[task][:200]})")
        if task not in means:
            return TaskScores(why_missing="not attempted")
        scores = {harness: own[task] for harness, own in results.scores.items() if task in own}
        return TaskScores(means[task], scores=scores, checks=checks[task], truncated=task in truncated)

    return ModelScores(run, results.settings, {task: scores_of(task) for task in digests})


def _scan_rollouts(run: Path) -> tuple[dict[str, dict[str, float]], dict[str, str], set[str]]:
    """Return each task's best checks, each task's last fault, and the tasks with a truncated reply."""
    checks: dict[str, dict[str, float]] = defaultdict(dict)
    faults = {}
    truncated = set()
    invalidated = invalidated_rollouts(run)
    for rollout in read_rollouts(run):
        if rollout.fault:
            faults[rollout.task] = f"{rollout.fault}: {rollout.detail}"
        elif rollout.id not in invalidated:
            best = checks[rollout.task]
            best |= {name: max(value, best.get(name, value)) for name, value in rollout.checks.items()}
            if any(call.finish == "length" and call.label == "main" for call in rollout.calls):
                truncated.add(rollout.task)
    return checks, faults, truncated
