"""What every page says about the run, and what its overview adds: warnings, headline scores and totals."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from clawtree.bench.hacking.inspections import INSPECTIONS_FILE
from clawtree.cli.viewer.curves import charts
from clawtree.cli.viewer.run import METRICS_FILE, ViewedRun
from clawtree.core.storage.heartbeat import read_liveness
from clawtree.core.storage.index.rows import RolloutSummary
from clawtree.core.strings import abbreviate
from clawtree.jobs.reporting.health import QUIET_STEPS, Health


def facts(run: ViewedRun) -> dict[str, Any]:
    """Return what is known of a run without reading its log."""
    config = run.config()
    run.launches()  # So that damage there is among the problems.
    return {
        "job": run.folder.job,
        "model": config.get("model"),
        "algorithm": config.get("algorithm.name") if run.trains else None,
        "step": run.last_step(),
        "steps": config.get("steps") if run.trains else None,
        "state": _state(run),
        "stamp": str([run.stamp(name) for name in (METRICS_FILE, "summary.json", INSPECTIONS_FILE)]),
    }


def status(run: ViewedRun) -> dict[str, Any]:
    """Return the run's state. The page polls it, and draws itself again when any of it has changed."""
    known = facts(run)
    progress = run.index.progress  # Before the count, which is then whole once this is 1.
    problems = [*run.index.problems.values(), *run.problems.values()]
    if unreadable := sorted(run.search.unreadable.copy()):
        problems.append(f"These rollouts are damaged in the log, so no search finds them: {abbreviate(unreadable)}")
    return known | {
        "name": run.path.resolve().name,
        "rollouts": len(run.index.rows),
        "progress": progress,
        "searchable": list(run.search.covered().values()),
        "indexing": not run.search.complete,
        "warnings": sum(not warning["over"] for warning in warnings(run)),
        "problems": problems,
    }


def overview(run: ViewedRun, query: Mapping[str, str]) -> dict[str, Any]:
    return {
        "state": _state(run),
        "warnings": warnings(run),
        "scores": scores(run),
        "charts": charts(run, everything="everything" in query),
        "totals": _totals(run),
        "settings": run.config(),
    }


def warnings(run: ViewedRun) -> list[dict[str, Any]]:
    """Return the run's warnings. One is `over` if the last step no longer gave it.

    One that names rollouts, as for reward hacking, never is: what was trained on them stays in the weights.
    """
    stored = run.summary().get("warnings") or []
    if any("last_step" not in warning for warning in stored):
        stored = _with_last_steps(stored, run.metrics())
    last = run.summary().get("steps") or 0
    return [
        warning | {"over": warning.get("last_step", last) < last and "rollouts" not in warning} for warning in stored
    ]


def scores(run: ViewedRun) -> dict[str, Any]:
    """Return the scores that sum a run up: held-out at its first and its latest evaluation, and the latest mean."""
    summary = run.summary()
    heldout = [{"step": each["step"], **each["overall"]["mean_score"]} for each in summary.get("heldout") or []]
    rewarded = (line for line in reversed(run.metrics()) if "reward" in line)
    latest = next(({"step": line["step"], "value": line["reward"]} for line in rewarded), None)
    if not run.trains and summary.get("mean_score") is not None:
        latest = (summary.get("overall") or {}).get("mean_score") or {"value": summary["mean_score"]}
    return {
        "before": heldout[0] if heldout else None,
        "after": heldout[-1] if len(heldout) > 1 else None,
        "latest": latest,
        "wall_s": summary.get("wall_s"),
        "set_aside": sum((summary.get("set_aside") or {}).values()),
    }


def _state(run: ViewedRun) -> dict[str, Any] | None:
    """Return whether the run is live, or how it ended. One without a heartbeat is finished if it has all its steps."""
    if found := read_liveness(run.path):
        return {"name": found.state, "time": None if found.state == "live" else found.time, "detail": found.detail}
    if run.trains and str(run.last_step()) == run.config().get("steps"):
        return {"name": "finished", "time": None, "detail": ""}
    return None


def _with_last_steps(stored: list[dict[str, Any]], metrics: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Complete the warnings of an older release, by running today's checks over its metrics."""
    health = Health()
    try:
        found = [warning for line in metrics for warning in health.examine(line)]
    except KeyError:  # The metrics lack what a check needs, so the warnings stand.
        return stored

    def last_step(warning: dict[str, Any]) -> int:
        alike = (each for each in found if each["name"] == warning["name"])
        ends = [each["last_step"] for each in alike if each["step"] <= warning["step"] + QUIET_STEPS]
        return max([warning["step"], *ends])

    return [{"last_step": last_step(warning)} | warning for warning in stored]


def _totals(run: ViewedRun) -> list[dict[str, Any]]:
    """Return the totals of each phase and harness. A training run's evaluations are kept apart by their steps."""
    alike = defaultdict[tuple[str, int | None, str], list[RolloutSummary]](list)
    for row in run.index.rows[:]:
        alike[row.phase, row.version if run.trains and row.phase == "eval" else None, row.harness].append(row)
    evaluated = [step for _, step, _ in alike if step is not None]
    shown = {None, min(evaluated, default=None), max(evaluated, default=None)}
    lines = []
    for (phase, step, harness), rows in sorted(alike.items()):
        if step not in shown:
            continue
        own = [row.score or 0 for row in run.own_scores(rows)]
        lines.append(
            {
                "phase": phase,
                "step": step,
                "harness": harness,
                "rollouts": len(rows),
                "faults": sum(1 for row in rows if row.fault),
                "score": fmean(own) if own else None,
                "calls": fmean([row.calls for row in rows]),
                "wall_s": fmean([row.wall_s for row in rows]),
            }
        )
    return lines
