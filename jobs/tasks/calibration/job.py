"""The `calibrate` job: score tasks with a strong and a small model, apply the rule, and update the review sheet."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from clawtree.bench.tasks.sources import load_tasks, require_subset_target, resolve_source, write_subset
from clawtree.bench.tasks.task import About, TaskSet
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path, writing_to
from clawtree.core.storage.run_folder import RunFolder
from clawtree.core.strings import abbreviate
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.tasks.calibration.evaluations import evaluate_models
from clawtree.jobs.tasks.calibration.review import SHEET, check_sheet, update_sheet
from clawtree.jobs.tasks.calibration.rule import Rule
from clawtree.jobs.tasks.calibration.scores import ModelScores, TaskScores, read_scores
from clawtree.jobs.tasks.calibration.sheet import SheetRow, short_digest
from clawtree.jobs.tasks.calibration.state import VERSION, CalibrationState, read_state

SIDES = ("strong", "small")
ATTEMPTS = 4
ModelSource = Settings | Path
"""The settings with which to evaluate a model, or the folder of a finished evaluation."""

log = logging.getLogger(__name__)


def calibrate(
    source: str,
    settings: Settings,
    given: Mapping[str, ModelSource],
    thresholds: Mapping[str, float],
    target: Path | None = None,
) -> dict[str, Any]:
    """Run a calibration, copy the accepted tasks to `target`, and return the result for `--json`.

    A model or a threshold that is not given is the one that the folder last used. With no model given nothing is run,
    and the last `seed` and `tasks.limit` hold too.
    """
    path = user_path(settings.run.dir or f"runs/calibrate-{Path(resolve_source(source)).stem.replace(':', '-')}")
    _check_folders(source, path, target)
    last = read_state(path)
    rule = replace(last.rule, **thresholds)
    models = _choose_models(given, last, path)
    seed = settings.seed
    limit = settings.tasks.limit
    if not given:
        seed = seed or last.seed
        limit = limit or last.limit
    tasks = load_tasks(source, seed, limit)
    abouts, digests = _scan_tasks(tasks)
    finished = {side: read_scores(run, digests) for side, run in models.items() if isinstance(run, Path)}
    for side in finished.keys() & given.keys():
        require(
            any(task.mean is not None for task in finished[side].tasks.values()),
            f"--{side} {models[side]} has scored none of the tasks of {source} as they are now; give a run on them",
        )

    with RunFolder(path, "calibrate") as folder, writing_to(folder.path):
        state = read_state(folder.path)  # Again, now that no other process can change it.
        check_sheet(folder.path, state, digests)
        to_evaluate = {side: model for side, model in models.items() if isinstance(model, Settings)}
        evaluate_models(to_evaluate, tasks, folder.path)
        measured = {side: finished.get(side) or read_scores(folder.path / side, digests) for side in SIDES}
        _warn_of_unreliable_scores(measured, settings.tasks.attempts if given else 0)
        state.rule = rule
        state.seed = seed
        state.limit = limit
        state.runs = {side: _reference(model.run, folder.path) for side, model in measured.items()}
        rows = [
            _row(about, digests[about.id], rule, {side: model.tasks[about.id] for side, model in measured.items()})
            for about in abouts
        ]
        rows = update_sheet(folder.path, state, rows)
    if stale := [row.id for row in rows if row.earlier and row.rule != "gone"]:
        log.warning(
            "%d tasks have changed since they were reviewed, and need a new decision (%s)",
            len(stale),
            abbreviate(stale),
        )
    copied = target and _copy_accepted(source, limit, rows, target)
    return _describe(folder.path, rule, measured, rows) | {"copied": copied}


def _check_folders(source: str, folder: Path, target: Path | None) -> None:
    origin = Path(resolve_source(source))
    require(
        not folder.resolve().is_relative_to(origin), f"run.dir={folder} lies within {source}; name a folder outside"
    )
    if target:
        require_subset_target(source, target, "--accepted")
        require(
            not folder.resolve().is_relative_to(target.resolve()), f"--accepted {target} holds run.dir; name another"
        )


def _choose_models(given: Mapping[str, ModelSource], last: CalibrationState, folder: Path) -> dict[str, ModelSource]:
    models = {side: folder / run for side, run in last.runs.items()} | dict(given)
    for side in SIDES:
        require(side in models, f"{folder} holds no calibration yet; add --{side} with a model, a URL or an `eval` run")
    runs = {side: model if isinstance(model, Path) else folder / side for side, model in models.items()}
    same = runs["strong"].resolve() == runs["small"].resolve() or models["strong"] == models["small"]
    require(not same, "--strong and --small are the same; give two models")
    return models


def _scan_tasks(tasks: TaskSet) -> tuple[list[About], dict[str, str]]:
    """Return each task's description, and its digest by id. A dynamic task's prompt is followed by its events."""
    abouts = []
    digests = {}
    for index in range(len(tasks)):
        task = tasks[index]
        events = [f"[event {event.id}] {event.message}".strip() for event in task.events]
        abouts.append(replace(tasks.about(index), prompt="\n\n".join([task.prompt, *events])))
        digests[task.id] = task_digest(task)
    return abouts, digests


def _reference(run: Path, folder: Path) -> str:
    """Return a run's path as it is stored: relative if it lies in the folder, so that the folder can move."""
    run = run.resolve()
    folder = folder.resolve()
    return str(run.relative_to(folder) if run.is_relative_to(folder) else run)


def _warn_of_unreliable_scores(measured: Mapping[str, ModelScores], attempts: int) -> None:
    """Warn of differing harness or verifier settings, of missing attempts, and of truncated replies."""
    strong, small = (measured[side].settings for side in SIDES)
    for key, value in strong.items():
        if key.startswith(("harness.", "verifier.")) and small.get(key, value) != value:
            log.warning("The strong model was scored with %s=%s, and the small one with %s", key, value, small[key])
    for side, model in measured.items():
        wanted = max(min(attempts, ATTEMPTS), model.settings["tasks.attempts"])
        harnesses = {harness for each in model.tasks.values() for harness in each.scores}
        scored = {task: each.scores for task, each in model.tasks.items() if each.scores}
        few = [task for task in scored if any(len(scored[task].get(name, ())) < wanted for name in harnesses)]
        if few:
            log.warning(
                "The %s model has fewer than %d scores on %d tasks (%s)", side, wanted, len(few), abbreviate(few)
            )
        if cut := [task for task, each in model.tasks.items() if each.truncated]:
            limit = model.settings["sampling.max_tokens"]
            cause = f"sampling.max_tokens={limit}" if limit else "the limit of its harness or context"
            log.warning(
                "The %s model's replies were cut short on %d tasks (%s), at %s", side, len(cut), abbreviate(cut), cause
            )


def _row(about: About, digest: str, rule: Rule, by_side: Mapping[str, TaskScores]) -> SheetRow:
    strong, small = (by_side[side].mean for side in SIDES)
    missing = ", ".join(f"{side}: {model.why_missing}" for side, model in by_side.items() if model.why_missing)
    verdict, why = rule.apply(strong, small)
    checks = [item for model in by_side.values() for item in model.checks.items()]
    passed = {name for name, best in checks if best > 0}
    return SheetRow(
        id=about.id,
        digest=short_digest(digest),
        rule=verdict,
        why=missing or why,
        strong=strong,
        small=small,
        scores={side: model.scores for side, model in by_side.items()},
        never_passed=sorted({name for name, _ in checks} - passed - {"reward"}),
        category=about.category,
        path=about.path,
        prompt=about.prompt,
    )


def _copy_accepted(source: str, limit: int | None, rows: Sequence[SheetRow], target: Path) -> str | None:
    accepted = [row.id for row in rows if row.decision == "accept" and row.rule != "gone"]
    if not accepted:
        log.warning("No task is accepted, so %s is not written", target)
        return None
    write_subset(source, accepted, target, limit)
    return str(target.absolute())


def _describe(
    folder: Path, rule: Rule, measured: Mapping[str, ModelScores], rows: Sequence[SheetRow]
) -> dict[str, Any]:
    present = [row for row in rows if row.rule != "gone"]
    counts = Counter[tuple[str, str]]((row.rule, row.decision or "open") for row in present)
    return {
        "version": VERSION,
        "sheet": str(folder / SHEET),
        **{
            side: {"model": model.settings["model"], "run": str(model.run.resolve())}
            for side, model in measured.items()
        },
        "rule": asdict(rule),
        "counts": {
            verdict: {decision: counts[verdict, decision] for decision in ("accept", "reject", "open")}
            for verdict in ("keep", "undecided", "drop")
        },
        "tasks": [
            {key: value for key, value in vars(row).items() if key not in ("digest", "prompt")} for row in present
        ],
        "gone": [row.id for row in rows if row.rule == "gone"],
    }
