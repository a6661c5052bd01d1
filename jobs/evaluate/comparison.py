"""The `compare` job: two evaluations, task by task."""

import logging
import os
from dataclasses import asdict
from typing import Any

from clawtree.bench import metrics
from clawtree.core.errors import require
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.evaluate.results import Results, read_results
from clawtree.jobs.plan.digests import digest
from clawtree.jobs.resume.launches import changed_files, changes

_NEVER_NAMED = ("run", "ray", "host", "port")
_ONLY_FOR_TRAINING = ("algorithm", "learner", "steps")

log = logging.getLogger(__name__)


def compare(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> dict[str, Any]:
    """How `b` differs from `a`. Each is a run folder; `FOLDER@STEP` names a training run's held-out evaluation."""
    first, second = read_results(a), read_results(b)
    for results in (first, second):
        if not results.start:
            log.warning("%s was stored without digests, so its tasks are matched by id alone", results.folder.path)
    in_first, in_second = set(first.tasks), set(second.tasks)
    shared = [task for task in first.tasks if task in in_second]
    changed = _changed_tasks(first, second, shared)
    before, after = _means(first, second), _means(second, first)
    alike = [task for task in shared if task not in changed]
    pairs = {task: (before[task], after[task]) for task in alike if task in before and task in after}
    require(
        pairs,
        f"{a} and {b} have scored no task in common ({len(shared)} ids are in both, {len(changed)} of them with other "
        "content); evaluate both on the same tasks",
    )
    categories = {task: name for own in (first, second) if own.start for task, name in own.start.categories.items()}
    rows: list[dict[str, Any]] = [
        {"id": task, "category": categories.get(task, ""), "a": old, "b": new, "difference": new - old}
        for task, (old, new) in pairs.items()
    ]
    return {
        "a": {"run": str(first.folder.path), "step": first.step},
        "b": {"run": str(second.folder.path), "step": second.step},
        "overall": asdict(metrics.difference(list(pairs.values()))),
        "by_category": {
            name: asdict(metrics.difference([pairs[task] for task in tasks]))
            for name, tasks in metrics.group(pairs, categories).items()
        },
        "by_harness": {
            name: asdict(metrics.difference(own)) for name, own in _by_harness(first, second, alike).items()
        },
        "settings": {name: {"a": old, "b": new} for name, (old, new) in _differing(first, second).items()},
        "only_a": [task for task in first.tasks if task not in in_second],
        "only_b": [task for task in second.tasks if task not in in_first],
        "changed": [task for task in shared if task in changed],
        "unscored": [task for task in alike if task not in pairs],
        "tasks": sorted(rows, key=lambda row: -abs(row["difference"])),
    }


def _changed_tasks(first: Results, second: Results, shared: list[str]) -> set[str]:
    if not (first.start and second.start):
        return set()
    return {task for task in shared if first.start.digests[task] != second.start.digests[task]}


def _means(own: Results, other: Results) -> dict[str, float]:
    """Where both runs have the same harnesses, one that either run lost on a task is left out on both sides."""
    scores = own.scores
    if set(scores) == set(other.scores):
        scores = {
            harness: {task: attempts for task, attempts in tasks.items() if task in other.scores[harness]}
            for harness, tasks in scores.items()
        }
    return {task: mean for task, mean in metrics.task_means(scores).items() if mean is not None}


def _by_harness(first: Results, second: Results, tasks: list[str]) -> dict[str, list[tuple[float, float]]]:
    """For each harness of both runs, the two scores of every task that it scored in both."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for harness in (name for name in first.scores if name in second.scores):
        before, after = (metrics.task_means({harness: own.scores[harness]}) for own in (first, second))
        for task in tasks:
            if (old := before.get(task)) is not None and (new := after.get(task)) is not None:
                pairs.setdefault(harness, []).append((old, new))
    return pairs


def _differing(first: Results, second: Results) -> dict[str, tuple[Any, Any]]:
    """Settings, and the versions and files behind equal ones."""
    trained = first.step is not None and second.step is not None
    before, after = _settings(first, trained), _settings(second, trained)
    found = {key: (value, after.get(key)) for key, value in before.items() if value != after.get(key)}
    if first.start and second.start:
        found |= changes(first.start, second.start)
        if "model" not in found and changed_files(first.start, second.start):
            found["model files"] = digest(first.start.model["files"]), digest(second.start.model["files"])
        if "verifier.name" not in found and first.start.verifier != second.start.verifier:
            found["verifier file"] = first.start.verifier, second.start.verifier
    return found


def _settings(results: Results, with_training: bool) -> dict[str, Any]:
    """A setting that is newer than the run counts as its default."""
    settings = flat_settings(Settings()) | results.settings
    if not with_training:
        heldout = settings.pop("tasks.heldout")
        settings["tasks.source"] = settings["tasks.source"] if results.step is None else heldout
    unnamed = _NEVER_NAMED + (() if with_training else _ONLY_FOR_TRAINING)
    return {key: value for key, value in settings.items() if key.partition(".")[0] not in unnamed}
