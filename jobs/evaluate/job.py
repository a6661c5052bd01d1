"""The `eval` job: scoring a model or an endpoint through the same rollout path that training uses."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from clawtree.actors.buffer.buffer import BufferStatus, RolloutBuffer
from clawtree.actors.runtime.hosting import submit
from clawtree.bench import metrics
from clawtree.bench.tasks.mixture import source_name
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.run_folder import LaunchRecord
from clawtree.jobs.evaluate.in_process import fits_one_process, rollouts_in_process
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.metrics_logger import MetricsLogger
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.supervision.supervisor import Supervisor

if TYPE_CHECKING:
    from clawtree.jobs.launch.run_actors import RunActors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Evaluation:
    """The outcome of the launch that finished an evaluation."""

    launch: LaunchRecord
    status: BufferStatus
    scores: metrics.Scores
    results: dict[str, Any]


def run_evaluation(plan: Plan) -> dict[str, Any]:
    """Score every attempt that has no stored score yet, and return the run's summary."""
    logger = MetricsLogger(plan.folder, plan.no_reset, plan.skipped)
    evaluate = _evaluate_in_process if fits_one_process(plan) else _evaluate_on_ray
    evaluation = evaluate(plan, logger)
    results = evaluation.results
    launch = evaluation.launch
    if not results["overall"]["mean_score"]:
        raise ClawtreeError(f"every evaluation rollout faulted; {evaluation.status.last_fault}")
    harness_means = {
        name: report["mean_score"] and report["mean_score"]["value"] for name, report in results["by_harness"].items()
    }
    return logger.write_summary(
        evaluation.status,
        mean_score=results["overall"]["mean_score"]["value"],
        harnesses=harness_means,
        **results,
        finished=not results["overall"]["lost_attempts"],
        versions={"software": launch.software, "harnesses": launch.harnesses, "model": launch.model},
        tasks=metrics.task_means(evaluation.scores),
        scores=evaluation.scores,
    )


def _evaluate_in_process(plan: Plan, logger: MetricsLogger) -> _Evaluation:
    launch = record_launch(plan, plan.tasks)
    with rollouts_in_process(plan) as (supervisor, buffer):
        return _evaluate(plan, logger, supervisor, buffer, launch)


def _evaluate_on_ray(plan: Plan, logger: MetricsLogger) -> _Evaluation:
    from clawtree.jobs.launch.restarts import run_with_restarts

    def work(run_actors: "RunActors", launch: LaunchRecord) -> _Evaluation:
        engines = run_actors.start_engines()
        buffer = run_actors.start_rollouts(run_actors.start_proxy(engines))
        return _evaluate(plan, logger, run_actors.supervisor, buffer.remote, launch)

    return run_with_restarts(
        plan,
        begin=partial(record_launch, plan, plan.tasks),
        work=work,
        progress=lambda run_actors: run_actors.supervisor.status.scored,
    )


def _evaluate(
    plan: Plan, logger: MetricsLogger, supervisor: Supervisor, buffer: RolloutBuffer, launch: LaunchRecord
) -> _Evaluation:
    assert plan.tasks is not None
    attempts = plan.settings.tasks.attempts
    try:
        scores = supervisor.get(submit(buffer.evaluate, plan.tasks, attempts, 0), "evaluating")
    finally:
        logger.write_summary(supervisor.status)
    faults = supervisor.get(submit(buffer.last_faults), "evaluating")
    results = summarise_scores(scores, faults, launch.categories, attempts, plan.settings.tasks.names)
    endings = supervisor.get(submit(buffer.endings), "evaluating")
    results |= {"ends": endings.ends, "cut_attempts": endings.cut, "lowered_attempts": endings.lowered}
    return _Evaluation(launch, supervisor.status, scores, results)


def summarise_scores(
    scores: metrics.Scores,
    faults: Mapping[tuple[str, str], str],
    categories: Mapping[str, str],
    attempts: int,
    sources: Sequence[str] = (),
) -> dict[str, Any]:
    """Return an evaluation's report, as summary.json holds it. `faults` are the last, by harness and task.

    `sources` are the names of the run's sources, if it has several.
    """
    pairs = [(harness, task) for harness, by_task in scores.items() for task in by_task]
    lost = [
        {"task": task, "harness": harness, "fault": faults[harness, task]}
        for harness, task in pairs
        if not scores[harness][task]
    ]
    if lost:
        log.warning("%d of %d tasks faulted at every attempt, and are not in the mean", len(lost), len(pairs))
    report = {"attempts": attempts, **asdict(metrics.report(scores, categories, attempts)), "lost": lost}
    if sources:
        source_of = {task: source_name(task) for _, task in pairs}
        report["by_source"] = asdict(metrics.report(scores, source_of, attempts))["by_category"]
    return report
