"""Evaluation metrics: mean score, pass rate and pass@k, with confidence intervals, and paired comparisons.

The task is the unit of every interval, because the attempts and harnesses of one task are not independent.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from clawtree.bench.intervals import mean_interval, sign_flip_p

Scores = dict[str, dict[str, list[float]]]
"""The scores of the attempts that did not fault, by harness and then by task."""
TOLERANCE = 1e-6
"""Scores this close are equal: weighted sums of checks rarely come to exactly 1."""


@dataclass(frozen=True)
class Estimate:
    """A mean with its confidence interval."""

    value: float
    low: float
    high: float
    tasks: int
    """The number of tasks that the estimate rests on."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float


@dataclass(frozen=True)
class Measures:
    """The metrics of a set of tasks. Each (task, harness) pair weighs the same, however many attempts faulted."""

    tasks: int
    lost_attempts: int
    """The attempts that faulted at every retry, and so have no score."""
    mean_score: Estimate | None
    pass_rate: Estimate | None
    pass_at: dict[str, Estimate | None]
    mean_with_lost: Range | None
    """The mean score with the lost attempts counted as 0, and as 1. `None` if none was lost."""


@dataclass(frozen=True)
class Report:
    """The metrics of an evaluation, overall and broken down."""

    overall: Measures
    by_category: dict[str, Measures]
    by_harness: dict[str, Measures]


@dataclass(frozen=True)
class Difference:
    """A paired comparison of `a` and `b` on the same tasks. A win is a task on which `b` scores higher."""

    tasks: int
    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float
    wins: int
    losses: int
    ties: int


def pass_at(k: int, scores: Sequence[float]) -> float | None:
    """Return the unbiased estimate of pass@k, or `None` with fewer than `k` scores. Only a full score passes."""
    failed = sum(score < 1 - TOLERANCE for score in scores)
    return 1 - math.comb(failed, k) / math.comb(len(scores), k) if len(scores) >= k else None


def known_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not `None`, or `None` if there are none."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def task_means(scores: Scores) -> dict[str, float | None]:
    """Return each task's mean score, in which every harness weighs the same."""
    return {task: known_mean(map(known_mean, pairs)) for task, pairs in _by_task(scores).items()}


def report(scores: Scores, categories: Mapping[str, str], attempts: int) -> Report:
    """Compute an evaluation's metrics. `attempts` is the number planned for each task and harness."""
    tasks = _by_task(scores)
    by_category = {
        category: _measure([tasks[task] for task in members], attempts)
        for category, members in group(tasks, categories).items()
    }
    by_harness = {
        harness: _measure([[pair] for pair in by_task.values()], attempts) for harness, by_task in scores.items()
    }
    return Report(overall=_measure(list(tasks.values()), attempts), by_category=by_category, by_harness=by_harness)


def difference(pairs: Sequence[tuple[float, float]]) -> Difference:
    """Compare two runs, given each task's score in both.

    The p-value asks whether the runs differ at all. The interval also allows for rare large changes on unseen tasks,
    so with few tasks it can include 0 although the p-value is small.
    """
    changes = [b - a if abs(b - a) > TOLERANCE else 0.0 for a, b in pairs]
    low, high = mean_interval(changes, (-1, 1))
    return Difference(
        tasks=len(pairs),
        a=fmean(a for a, _ in pairs),
        b=fmean(b for _, b in pairs),
        difference=fmean(changes),
        low=low,
        high=high,
        p_value=sign_flip_p(changes),
        wins=sum(change > 0 for change in changes),
        losses=sum(change < 0 for change in changes),
        ties=changes.count(0),
    )


def group(tasks: Iterable[str], categories: Mapping[str, str]) -> dict[str, list[str]]:
    """Group tasks by category, sorted by its name. Tasks without a category are under the empty name."""
    groups = defaultdict(list)
    for task in tasks:
        groups[categories.get(task, "")].append(task)
    return dict(sorted(groups.items()))


def _by_task(scores: Scores) -> dict[str, list[list[float]]]:
    tasks = defaultdict(list)
    for own in scores.values():
        for task, attempts in own.items():
            tasks[task].append(attempts)
    return tasks


def _measure(tasks: Sequence[Sequence[list[float]]], attempts: int) -> Measures:
    """Compute the metrics of some tasks. Each task has a list of scores for each harness."""
    # pass@k is given up to 10, for powers of two, and for all attempts.
    ks = [k for k in range(1, attempts + 1) if k <= 10 or k.bit_count() == 1 or k == attempts]
    pass_at_k = {str(k): _estimate(tasks, partial(pass_at, k)) for k in ks}
    lost = sum(attempts - len(pair) for pairs in tasks for pair in pairs)
    total = sum(sum(pair) for pairs in tasks for pair in pairs)
    planned = attempts * sum(map(len, tasks))
    return Measures(
        tasks=len(tasks),
        lost_attempts=lost,
        mean_score=_estimate(tasks, known_mean),
        pass_rate=pass_at_k["1"],
        pass_at=pass_at_k,
        mean_with_lost=Range(total / planned, (total + lost) / planned) if lost else None,
    )


def _estimate(
    tasks: Sequence[Sequence[list[float]]], statistic: Callable[[list[float]], float | None]
) -> Estimate | None:
    """Average a statistic over the (task, harness) pairs that have enough scores for it."""
    means = []
    weights = []
    for pairs in tasks:
        values = [value for value in map(statistic, pairs) if value is not None]
        if values:
            means.append(fmean(values))
            weights.append(len(values))
    if not means:
        return None
    low, high = mean_interval(means, weights=weights)
    return Estimate(fmean(means, weights), low, high, tasks=len(means))
