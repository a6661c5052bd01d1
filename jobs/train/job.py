"""The `train` job. Rollouts never stop for the learner: the buffer's schedule alone holds them back."""

import logging
import shlex
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.model_files.local import expert_count, fetch_model
from clawtree.actors.runtime.hosting import Actor, by_reference, submit
from clawtree.core.errors import ClawtreeError, WeightPushError, require
from clawtree.core.storage.checkpoints import Checkpoint, checkpoint_to_resume, keep_best, resume_point
from clawtree.core.storage.run_folder import read_launches
from clawtree.jobs.evaluate.job import describe
from clawtree.jobs.launch.restarts import run_with_restarts
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.overlap import warn_of_overlap
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.metrics_logger import TrainingLogger
from clawtree.jobs.reporting.wandb_logger import WandbLogger
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.resume.reusable_rollouts import find_reusable_rollouts, rule_out_leftovers
from clawtree.jobs.supervision.supervisor import Supervisor, fetch
from clawtree.jobs.train.actors import start_training_actors
from clawtree.jobs.train.stepping import count_skipped, save, save_before_stopping, saved_step
from clawtree.jobs.train.tasks import TrainingTasks, plan_training_tasks

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Beginning:
    resume: Checkpoint | None
    categories: dict[str, str]
    tasks: TrainingTasks
    logger: TrainingLogger


def run_training(plan: Plan) -> dict[str, Any]:
    if plan.tasks and plan.heldout:
        warn_of_overlap(plan.tasks, plan.heldout, plan.settings)
    log.info("Curves and rollouts: clawtree view %s", shlex.quote(str(plan.folder.path)))
    return run_with_restarts(plan, partial(_begin, plan), partial(_train, plan), lambda _: saved_step(plan.folder.path))


def _begin(plan: Plan) -> _Beginning:
    settings, folder = plan.settings, plan.folder.path
    resume = checkpoint_to_resume(folder)
    start, position = resume_point(resume)
    require(start <= settings.steps, f"{folder} is already at step {start}; raise steps, or name a new run.dir")
    if resume:
        log.info("Resuming from step %d", start)
    categories = record_launch(plan, plan.heldout, start).categories
    reusable = find_reusable_rollouts(folder, read_launches(folder), position, settings.algorithm.max_staleness)
    if reusable and settings.learner.replay_experts and expert_count(fetch_model(plan.model)):
        reusable = []  # The experts that they were sampled with are not stored.
    assert plan.tasks is not None
    tasks = plan_training_tasks(folder, settings, plan.tasks, plan.heldout, position, reusable)
    if tasks.reusable:
        log.info("%d finished rollouts are fresh enough to train on", len(tasks.reusable))
    wandb = WandbLogger(settings.run.wandb, folder, read_launches(folder)) if settings.run.wandb else None
    return _Beginning(resume, categories, tasks, TrainingLogger(plan.folder, start, plan.no_reset, wandb))


def _train(plan: Plan, run_actors: RunActors, beginning: _Beginning) -> dict[str, Any]:
    settings, algorithm, run = plan.settings, plan.settings.algorithm, plan.settings.run
    resume, categories, supervisor = beginning.resume, beginning.categories, run_actors.supervisor
    start, position = resume_point(resume)

    with closing(beginning.logger) as logger:
        learner, buffer, gap = start_training_actors(plan, run_actors, resume)

        def is_evaluated(step: int) -> bool:
            return bool(plan.heldout) and step % (run.eval_every or settings.steps) == 0

        def score_heldout(step: int) -> float | None:
            """No step is taken meanwhile, so every token is sampled at this version."""
            assert plan.heldout is not None
            scoring = submit(buffer.remote.evaluate, plan.heldout, settings.tasks.attempts, step)
            scores = supervisor.get(scoring, f"step {step}: scoring held-out tasks")
            results = describe(scores, fetch(submit(buffer.remote.last_faults)), categories, settings.tasks.attempts)
            if mean := results["overall"]["mean_score"]:
                log.info("Held-out score at step %d: %s", step, "{value:.3f} ({low:.3f} to {high:.3f})".format(**mean))
                logger.record_heldout(step, results, supervisor.status)
                keep_best(plan.folder.path, logger.ranking(), run.keep_best, run.keep_checkpoints)
                return mean["value"]
            if step in (0, settings.steps):
                raise ClawtreeError(f"every evaluation rollout faulted; {supervisor.status.last_fault}")
            return None

        logger.record_gap(gap)
        keep_best(plan.folder.path, logger.ranking(), run.keep_best, run.keep_checkpoints)
        if start < settings.steps and is_evaluated(start):
            score_heldout(start)
        schedule = Schedule(algorithm.groups_per_step, algorithm.max_staleness, start, settings.steps, position)
        own = beginning.tasks
        assert plan.tasks is not None
        fetch(
            submit(
                buffer.remote.start_training, plan.tasks, schedule, algorithm, own.reusable, own.order, own.screening
            )
        )
        own.reusable.clear()
        skipped = 0
        try:
            for step in range(start + 1, settings.steps + 1):
                metrics = _take_step(supervisor, buffer, learner, f"step {step}/{settings.steps}")
                logger.record_step(metrics, supervisor.status)
                skipped = count_skipped(skipped, metrics["skipped_fraction"])
                fetch(submit(buffer.remote.set_version, step))
                if step % run.checkpoint_every == 0 or is_evaluated(step):
                    save(supervisor, learner, run.keep_checkpoints)
                if step < settings.steps and is_evaluated(step):
                    score_heldout(step)
        except (KeyboardInterrupt, Exception) as failure:
            if isinstance(failure, WeightPushError):
                rule_out_leftovers(plan.folder)
            save_before_stopping(supervisor, learner, run.keep_checkpoints)
            raise
        finally:
            logger.write_summary(supervisor.status)
        save(supervisor, learner, run.keep_checkpoints)
        after = score_heldout(settings.steps) if plan.heldout else None
        return logger.write_summary(supervisor.status, heldout_after=after)


def _take_step(
    supervisor: Supervisor, buffer: Actor[RolloutBuffer], learner: Actor["Learner"], title: str
) -> dict[str, Any]:
    started = time.monotonic()
    batch = submit(buffer.remote.take)
    supervisor.wait(batch, f"{title}: waiting for rollouts")
    waited_s = time.monotonic() - started
    metrics = supervisor.get(
        submit(learner.remote.step, by_reference(batch)), f"{title}: training", interruptible=False
    )
    supervisor.headline = f"reward {metrics['reward']:.2f}"
    status = supervisor.status
    crashed = f" | {status.crashes.total()} crashed" if status.crashes else ""
    log.info(
        "%s | reward %.2f | %d in flight | %d faults%s | log-probability gap %.1e | passes %d | %.0f s",
        *(title, metrics["reward"], status.in_flight, status.faults.total(), crashed, metrics["logprob_gap"]),
        *(metrics["passes"], time.monotonic() - started),
    )
    if metrics["skipped_fraction"]:
        log.warning("%s: the loss or its gradient was not finite, so an update was skipped", title)
    if metrics["engines_restored"]:
        log.warning("%s: an engine was lost, and another has taken its place", title)
    return metrics | {"time/wait_s": waited_s}
