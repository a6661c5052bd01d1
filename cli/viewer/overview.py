"""What every page says about the run, and its totals."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from clawtree.cli.viewer.run import ViewedRun
from clawtree.core.storage.index.rows import RolloutSummary


def status(run: ViewedRun) -> dict[str, Any]:
    """Return the run's state. The page polls it, and draws itself again when any of it has changed."""
    summary = run.summary()
    config = run.config()
    metrics = run.metrics()
    index = run.index
    run.launches()  # So that damage there is among the problems.
    progress = index.progress  # Before the count, which is then whole once this is 1.
    trains = run.folder.job == "train"
    return {
        "name": run.path.resolve().name,
        "job": run.folder.job,
        "model": config.get("model"),
        "algorithm": config.get("algorithm.name") if trains else None,
        "step": metrics[-1]["step"] if metrics else summary.get("steps"),
        "steps": config.get("steps") if trains else None,
        "rollouts": len(index.rows),
        "progress": progress,
        "warnings": summary.get("warnings") or [],
        "problems": [*index.problems.values(), *run.problems.values()],
        "stamp": str([run.stamp("metrics.jsonl"), run.stamp("summary.json")]),
    }


def totals(run: ViewedRun) -> list[dict[str, Any]]:
    """Return the totals of each phase and harness. Faults and invalidated scores stay out of the mean."""
    invalidated = run.invalidated()
    alike = defaultdict[tuple[str, str], list[RolloutSummary]](list)
    for row in run.index.rows[:]:
        alike[row.phase, row.harness].append(row)
    lines = []
    for (phase, harness), rows in sorted(alike.items()):
        scores = [row.score for row in rows if row.score is not None and row.id not in invalidated]
        lines.append(
            {
                "phase": phase,
                "harness": harness,
                "rollouts": len(rows),
                "faults": sum(1 for row in rows if row.fault),
                "score": fmean(scores) if scores else None,
                "calls": fmean([row.calls for row in rows]),
                "wall_s": fmean([row.wall_s for row in rows]),
            }
        )
    return lines
