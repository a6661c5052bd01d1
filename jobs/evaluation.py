"""The `eval` job."""

from typing import Any

from clawtree.jobs.books import Books, mean_scores
from clawtree.jobs.fleet import start_fleet
from clawtree.jobs.plan import Plan


def run_evaluation(plan: Plan) -> dict[str, Any]:
    books = Books(plan.folder)
    with start_fleet(plan) as fleet:
        monitor = fleet.monitor
        engines = [] if plan.endpoint else fleet.start_engines(fleet.compute())
        buffer = fleet.start_rollouts(fleet.start_proxy(engines))
        try:
            scores = monitor.get(buffer.submit("evaluate", plan.tasks, plan.settings.tasks.attempts, 0), "evaluating")
        finally:
            books.write_summary(monitor.status)
        means = mean_scores(scores, monitor.status)
        return books.write_summary(
            monitor.status, mean_score=means.overall, harnesses=means.by_harness, tasks=means.by_task
        )
