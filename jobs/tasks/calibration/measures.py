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
class Measure:
    mean: float | None = None
    gap: str = ""
    """Why there is no mean."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """By harness."""
    checks: dict[str, float] = field(default_factory=dict)
    """The best that any attempt reached."""
    cut: bool = False
    """Whether any reply ran into its token limit."""


@dataclass(frozen=True)
class Measured:
    run: Path
    settings: dict[str, Any]
    tasks: dict[str, Measure]


def measure(run: Path, digests: Mapping[str, str]) -> Measured:
    """`digests` are of the tasks to measure, by id. A score on other content does not count."""
    results = read_results(run)
    if not results.start:
        log.warning("%s was stored without digests, so its tasks are matched by id alone", run)
    scored_as = results.start.digests if results.start else {task: digests.get(task) for task in results.tasks}
    means, (checks, faults, cut) = task_means(results.scores), _checks_faults_and_cuts(run)

    def of(task: str) -> Measure:
        if scored_as.get(task, digests[task]) != digests[task]:
            return Measure(gap="scored before the task changed")
        if task not in means:
            return Measure(gap=f"every attempt faulted ({faults[task][:200]})" if task in faults else "not attempted")
        scores = {harness: own[task] for harness, own in results.scores.items() if task in own}
        return Measure(means[task], scores=scores, checks=checks[task], cut=task in cut)

    return Measured(run, results.settings, {task: of(task) for task in digests})


def _checks_faults_and_cuts(run: Path) -> tuple[dict[str, dict[str, float]], dict[str, str], set[str]]:
    checks: dict[str, dict[str, float]] = defaultdict(dict)
    faults, cut, void = {}, set(), invalidated_rollouts(run)
    for rollout in read_rollouts(run):
        if rollout.fault:
            faults[rollout.task] = f"{rollout.fault}: {rollout.detail}"
        elif rollout.id not in void:
            best = checks[rollout.task]
            best |= {name: max(value, best.get(name, value)) for name, value in rollout.checks.items()}
            if any(call.finish == "length" and call.label == "main" for call in rollout.calls):
                cut.add(rollout.task)
    return checks, faults, cut
