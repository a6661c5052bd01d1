"""The `compare` job: two evaluations, task by task."""

import logging
import os
from dataclasses import asdict
from typing import Any

from clawtree.bench import metrics
from clawtree.core.errors import require
from clawtree.core.settings import OnResume
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import RESUME_RULES, Settings
from clawtree.jobs.evaluate.results import Results, read_results
from clawtree.jobs.plan.digests import digest
from clawtree.jobs.resume.launches import changed_model_files, changed_versions

_FREE = {key for key, rule in RESUME_RULES.items() if rule is OnResume.FREE and not key.startswith("tasks.")}
"""The settings that only say where a run is. Those that choose among the tasks do change a score."""
_OPERATIONAL = ("run", "host", "port")
"""The further sections and keys that change no score."""
_ONLY_FOR_TRAINING = ("algorithm", "learner", "steps")

log = logging.getLogger(__name__)


def compare(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> dict[str, Any]:
    """Return how `b` differs from `a`, as paired differences over the tasks that both scored.

    Each is a run folder. `FOLDER@STEP` names a training run's held-out evaluation at one step.
    """
    first = read_results(a)
    second = read_results(b)
    categories: dict[str, str] = {}
    for results in (first, second):
        if results.launch:
            categories |= results.launch.categories
        else:
            log.warning("%s was stored without digests, so its tasks are matched by id alone", results.folder.path)

    in_first = set(first.tasks)
    in_second = set(second.tasks)
    shared = [task for task in first.tasks if task in in_second]
    changed = _changed_tasks(first, second, shared)
    alike = [task for task in shared if task not in changed]
    before = _task_means(first, second)
    after = _task_means(second, first)
    pairs = {task: (before[task], after[task]) for task in alike if task in before and task in after}
    require(
        pairs,
        f"{a} and {b} have scored no task in common ({len(shared)} ids are in both, {len(changed)} of them with other "
        "content); evaluate both on the same tasks",
    )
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
            name: asdict(metrics.difference(scores)) for name, scores in _pairs_by_harness(first, second, alike).items()
        },
        "settings": {name: {"a": old, "b": new} for name, (old, new) in _differences(first, second).items()},
        "only_a": [task for task in first.tasks if task not in in_second],
        "only_b": [task for task in second.tasks if task not in in_first],
        "changed": [task for task in shared if task in changed],
        "unscored": [task for task in alike if task not in pairs],
        "tasks": sorted(rows, key=lambda row: -abs(row["difference"])),
    }


def _changed_tasks(first: Results, second: Results, shared: list[str]) -> set[str]:
    """Return the ids that stand for different content in the two runs."""
    if not (first.launch and second.launch):
        return set()
    return {task for task in shared if first.launch.digests[task] != second.launch.digests[task]}


def _task_means(results: Results, other: Results) -> dict[str, float]:
    """Return each task's mean score. With the same harnesses, one that the other run lost on a task is left out."""
    scores = results.scores
    if set(scores) == set(other.scores):
        scores = {
            harness: {task: attempts for task, attempts in tasks.items() if task in other.scores[harness]}
            for harness, tasks in scores.items()
        }
    return {task: mean for task, mean in metrics.task_means(scores).items() if mean is not None}


def _pairs_by_harness(first: Results, second: Results, tasks: list[str]) -> dict[str, list[tuple[float, float]]]:
    """Return, for each harness of both runs, the two scores of every task that it scored in both."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for harness in first.scores:
        if harness not in second.scores:
            continue
        before = metrics.task_means({harness: first.scores[harness]})
        after = metrics.task_means({harness: second.scores[harness]})
        for task in tasks:
            old = before.get(task)
            new = after.get(task)
            if old is not None and new is not None:
                pairs.setdefault(harness, []).append((old, new))
    return pairs


def _differences(first: Results, second: Results) -> dict[str, tuple[Any, Any]]:
    """Return the settings that differ, and the versions and files that differ behind equal settings."""
    both_trained = first.step is not None and second.step is not None
    before = _relevant_settings(first, both_trained)
    after = _relevant_settings(second, both_trained)
    found = {key: (value, after.get(key)) for key, value in before.items() if value != after.get(key)}
    if first.launch and second.launch:
        found |= changed_versions(first.launch, second.launch)
        if "model" not in found and changed_model_files(first.launch, second.launch):
            found["model files"] = (digest(first.launch.model["files"]), digest(second.launch.model["files"]))
        if "verifier.name" not in found and first.launch.verifier != second.launch.verifier:
            found["verifier file"] = (first.launch.verifier, second.launch.verifier)
    return found


def _relevant_settings(results: Results, with_training: bool) -> dict[str, Any]:
    """Return the settings that may explain a score. One that is newer than the run counts as its default."""
    settings = flat_settings(Settings()) | results.settings
    ignored: tuple[str, ...] = _OPERATIONAL
    if not with_training:
        ignored += _ONLY_FOR_TRAINING
        heldout = settings.pop("tasks.heldout")
        if results.step is not None:
            settings["tasks.source"] = heldout or settings["tasks.source"]
            if settings["tasks.heldout_temperature"] is not None:
                settings["sampling.temperature"] = settings["tasks.heldout_temperature"]
        for key in ("tasks.heldout_temperature", "tasks.curriculum"):
            del settings[key]
        settings["tasks.sources"] = [
            entry | {"source": entry["heldout"] or entry["source"]} if results.step is not None else entry
            for entry in settings["tasks.sources"]
        ]
    return {key: value for key, value in settings.items() if key not in _FREE and key.partition(".")[0] not in ignored}
