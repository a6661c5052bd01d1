"""The `eval` job."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from clawtree.actors.buffer.buffer import Status
from clawtree.actors.runtime.hosting import submit
from clawtree.bench import metrics
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.run_folder import LaunchRecord
from clawtree.jobs.launch.restarts import run_with_restarts
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.metrics_logger import MetricsLogger
from clawtree.jobs.resume.launches import record_launch

log = logging.getLogger(__name__)


def run_evaluation(plan: Plan) -> dict[str, Any]:
    logger, attempts = MetricsLogger(plan.folder, plan.no_reset), plan.settings.tasks.attempts

    def evaluate(
        run_actors: RunActors, start: LaunchRecord
    ) -> tuple[LaunchRecord, Status, metrics.Scores, dict[str, Any]]:
        assert plan.tasks is not None
        supervisor = run_actors.supervisor
        buffer = run_actors.start_rollouts(run_actors.start_proxy(run_actors.start_engines()))
        try:
            scores = supervisor.get(submit(buffer.remote.evaluate, plan.tasks, attempts, 0), "evaluating")
        finally:
            logger.write_summary(supervisor.status)
        results = describe(
            scores, supervisor.get(submit(buffer.remote.last_faults), "evaluating"), start.categories, attempts
        )
        endings = supervisor.get(submit(buffer.remote.endings), "evaluating")
        results |= {"ends": endings.ends, "cut_attempts": endings.cut, "lowered_attempts": endings.lowered}
        return start, supervisor.status, scores, results

    start, status, scores, results = run_with_restarts(
        plan, partial(record_launch, plan, plan.tasks), evaluate, lambda run_actors: run_actors.supervisor.status.scored
    )
    if not results["overall"]["mean_score"]:
        raise ClawtreeError(f"every evaluation rollout faulted; {status.last_fault}")
    return logger.write_summary(
        status,
        mean_score=results["overall"]["mean_score"]["value"],
        harnesses={
            name: own["mean_score"] and own["mean_score"]["value"] for name, own in results["by_harness"].items()
        },
        **results,
        finished=not results["overall"]["lost_attempts"],
        versions={"software": start.software, "harnesses": start.harnesses, "model": start.model},
        tasks=metrics.task_means(scores),
        scores=scores,
    )


def describe(
    scores: metrics.Scores, faults: Mapping[tuple[str, str], str], categories: Mapping[str, str], attempts: int
) -> dict[str, Any]:
    """As the summary holds it."""
    pairs = [(harness, task) for harness, own in scores.items() for task in own]
    lost = [
        {"task": task, "harness": name, "fault": faults[name, task]} for name, task in pairs if not scores[name][task]
    ]
    if lost:
        log.warning("%d of %d tasks faulted at every attempt, and are not in the mean", len(lost), len(pairs))
    return {"attempts": attempts, **asdict(metrics.report(scores, categories, attempts)), "lost": lost}
