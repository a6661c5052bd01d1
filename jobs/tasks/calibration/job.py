"""The `calibrate` job."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from clawtree.bench.tasks.sources import load_tasks, require_subset_target, resolve_source, write_subset
from clawtree.bench.tasks.task import About, TaskSet
from clawtree.core.errors import require, some
from clawtree.core.storage.disk import user_path, writing_to
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.tasks.calibration.evaluations import evaluate_models
from clawtree.jobs.tasks.calibration.ledger import Ledger, read_ledger
from clawtree.jobs.tasks.calibration.measures import Measure, Measured, measure
from clawtree.jobs.tasks.calibration.review import SHEET, check_sheet, update_sheet
from clawtree.jobs.tasks.calibration.rule import Rule
from clawtree.jobs.tasks.calibration.sheet import VERSION, Row, short

SIDES = ("strong", "small")
ATTEMPTS = 4
Model = Settings | Path
"""What to evaluate, or the folder of a finished evaluation."""

log = logging.getLogger(__name__)


def calibrate(
    source: str,
    settings: Settings,
    given: Mapping[str, Model],
    thresholds: Mapping[str, float],
    target: Path | None = None,
) -> dict[str, Any]:
    """A model or a threshold that is not given is the folder's last. The accepted tasks are copied to `target`."""
    path = user_path(settings.run.dir or f"runs/calibrate-{Path(resolve_source(source)).stem.replace(':', '-')}")
    _check_places(source, path, target)
    last = read_ledger(path)
    rule, models = replace(last.rule, **thresholds), _choose_models(given, last, path)
    seed, limit = settings.seed, settings.tasks.limit
    if not given:
        seed, limit = seed or last.seed, limit or last.limit
    tasks = load_tasks(source, seed, limit)
    abouts, digests = _survey(tasks)
    finished = {side: measure(run, digests) for side, run in models.items() if isinstance(run, Path)}
    for side in finished.keys() & given.keys():
        require(
            any(own.mean is not None for own in finished[side].tasks.values()),
            f"--{side} {models[side]} has scored none of the tasks of {source} as they are now; give a run on them",
        )

    with RunFolder(path, "calibrate") as folder, writing_to(folder.path):
        ledger = read_ledger(folder.path)  # Again, now that no other process can change it.
        check_sheet(folder.path, ledger, digests)
        evaluate_models({side: own for side, own in models.items() if isinstance(own, Settings)}, tasks, folder.path)
        measured = {side: finished.get(side) or measure(folder.path / side, digests) for side in SIDES}
        _warn_of_weak_grounds(measured, settings.tasks.attempts if given else 0)
        ledger.rule, ledger.seed, ledger.limit = rule, seed, limit
        ledger.runs = {side: _reference(own.run, folder.path) for side, own in measured.items()}
        rows = [
            _row(about, digests[about.id], rule, {side: own.tasks[about.id] for side, own in measured.items()})
            for about in abouts
        ]
        rows = update_sheet(folder.path, ledger, rows)
    if stale := [row.id for row in rows if row.earlier and row.rule != "gone"]:
        log.warning(
            "%d tasks have changed since they were reviewed, and need a new decision (%s)", len(stale), some(stale)
        )
    copied = target and _copy_accepted(source, limit, rows, target)
    return _describe(folder.path, rule, measured, rows) | {"copied": copied}


def _check_places(source: str, folder: Path, target: Path | None) -> None:
    origin = Path(resolve_source(source))
    require(
        not folder.resolve().is_relative_to(origin), f"run.dir={folder} lies within {source}; name a folder outside"
    )
    if target:
        require_subset_target(source, target, "--accepted")
        require(
            not folder.resolve().is_relative_to(target.resolve()), f"--accepted {target} holds run.dir; name another"
        )


def _choose_models(given: Mapping[str, Model], last: Ledger, folder: Path) -> dict[str, Model]:
    models = {side: folder / run for side, run in last.runs.items()} | dict(given)
    for side in SIDES:
        require(side in models, f"{folder} holds no calibration yet; add --{side} with a model, a URL or an `eval` run")
    strong, small = ((own if isinstance(own := models[side], Path) else folder / side).resolve() for side in SIDES)
    require(
        strong != small and models["strong"] != models["small"], "--strong and --small are the same; give two models"
    )
    return models


def _survey(tasks: TaskSet) -> tuple[list[About], dict[str, str]]:
    """With each task's digest. A dynamic task's prompt is followed by its events."""
    abouts, digests = [], {}
    for index in range(len(tasks)):
        task = tasks[index]
        events = [f"[event {event.id}] {event.message}".strip() for event in task.events]
        abouts.append(replace(tasks.about(index), prompt="\n\n".join([task.prompt, *events])))
        digests[task.id] = task_digest(task)
    return abouts, digests


def _reference(run: Path, folder: Path) -> str:
    run, folder = run.resolve(), folder.resolve()
    return str(run.relative_to(folder) if run.is_relative_to(folder) else run)


def _warn_of_weak_grounds(measured: Mapping[str, Measured], attempts: int) -> None:
    strong, small = (measured[side].settings for side in SIDES)
    for key, value in strong.items():
        if key.startswith(("harness.", "verifier.")) and small.get(key, value) != value:
            log.warning("The strong model was scored with %s=%s, and the small one with %s", key, value, small[key])
    for side, own in measured.items():
        wanted = max(min(attempts, ATTEMPTS), own.settings["tasks.attempts"])
        harnesses = {harness for each in own.tasks.values() for harness in each.scores}
        scored = {task: each.scores for task, each in own.tasks.items() if each.scores}
        if few := [task for task in scored if any(len(scored[task].get(name, ())) < wanted for name in harnesses)]:
            log.warning("The %s model has fewer than %d scores on %d tasks (%s)", side, wanted, len(few), some(few))
        if cut := [task for task, each in own.tasks.items() if each.cut]:
            limit = own.settings["sampling.max_tokens"]
            cause = f"sampling.max_tokens={limit}" if limit else "the limit of its harness or context"
            log.warning(
                "The %s model's replies were cut short on %d tasks (%s), at %s", side, len(cut), some(cut), cause
            )


def _row(about: About, digest: str, rule: Rule, measures: Mapping[str, Measure]) -> Row:
    strong, small = (measures[side].mean for side in SIDES)
    gaps = ", ".join(f"{side}: {own.gap}" for side, own in measures.items() if own.gap)
    verdict, why = rule.apply(strong, small)
    checks = [item for own in measures.values() for item in own.checks.items()]
    return Row(
        id=about.id,
        digest=short(digest),
        rule=verdict,
        why=gaps or why,
        strong=strong,
        small=small,
        scores={side: own.scores for side, own in measures.items()},
        never_passed=sorted({name for name, _ in checks} - {name for name, best in checks if best > 0} - {"reward"}),
        category=about.category,
        path=about.path,
        prompt=about.prompt,
    )


def _copy_accepted(source: str, limit: int | None, rows: Sequence[Row], target: Path) -> str | None:
    accepted = [row.id for row in rows if row.decision == "accept" and row.rule != "gone"]
    if not accepted:
        log.warning("No task is accepted, so %s is not written", target)
        return None
    write_subset(source, accepted, target, limit)
    return str(target.absolute())


def _describe(folder: Path, rule: Rule, measured: Mapping[str, Measured], rows: Sequence[Row]) -> dict[str, Any]:
    present = [row for row in rows if row.rule != "gone"]
    counts = Counter[tuple[str, str]]((row.rule, row.decision or "open") for row in present)
    return {
        "version": VERSION,
        "sheet": str(folder / SHEET),
        **{side: {"model": own.settings["model"], "run": str(own.run.resolve())} for side, own in measured.items()},
        "rule": asdict(rule),
        "counts": {
            verdict: {decision: counts[verdict, decision] for decision in ("accept", "reject", "open")}
            for verdict in ("keep", "undecided", "drop")
        },
        "tasks": [{key: own for key, own in vars(row).items() if key not in ("digest", "prompt")} for row in present],
        "gone": [row.id for row in rows if row.rule == "gone"],
    }
