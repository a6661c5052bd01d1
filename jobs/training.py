"""The `train` job. Rollouts never stop for the learner: the buffer's schedule alone holds them back."""

import logging
import time
from contextlib import closing
from typing import Any

import ray
from ray.exceptions import RayError

from clawtree.actors.hosting import Actor, summarise
from clawtree.actors.learner_worker import LearnerPlan
from clawtree.actors.schedule import Schedule
from clawtree.core.checkpoints import DataPosition, list_checkpoints
from clawtree.core.errors import require
from clawtree.jobs.books import TrainingBooks, mean_scores
from clawtree.jobs.fleet import start_fleet
from clawtree.jobs.monitor import Monitor, fetch
from clawtree.jobs.plan import Plan

log = logging.getLogger(__name__)


def run_training(plan: Plan) -> dict[str, Any]:
    settings, algorithm = plan.settings, plan.settings.algorithm
    resume = next(reversed(list_checkpoints(plan.folder.path)), None)
    start, position = (resume.step, resume.position) if resume else (0, DataPosition())
    require(
        start <= settings.steps, f"{plan.folder.path} is already at step {start}; raise steps, or name a new run.dir"
    )
    if resume:
        log.info("Resuming from step %d", start)

    with closing(TrainingBooks(plan.folder, start)) as books, start_fleet(plan) as fleet:
        monitor, compute = fleet.monitor, fleet.compute(settings.learner.workers)
        engines = fleet.start_engines(compute, trained=True)
        learner_plan = LearnerPlan(
            plan.model,
            algorithm,
            settings.learner,
            settings.sampling.temperature,
            settings.seed,
            compute,
            plan.folder.path,
            resume,
            settings.engine.name,
            plan.context,
        )
        learner = fleet.start_learner(learner_plan, engines)
        loading = learner.submit("start")
        buffer = fleet.start_rollouts(fleet.start_proxy(engines, record_experts=settings.learner.replay_experts))
        if why := monitor.get(loading, "loading the model").why_chains:
            log.warning("The model trains on merged chains, which is exact but slower than the forest: %s", why)

        def score_heldout(version: int, key: str) -> None:
            if plan.heldout:
                scoring = buffer.submit("evaluate", plan.heldout, settings.tasks.attempts, version)
                means = mean_scores(monitor.get(scoring, "scoring held-out tasks"), monitor.status)
                log.info("Held-out score at step %d: %.3f", version, means.overall)
                own = {f"harness/{name}/heldout": mean for name, mean in means.by_harness.items() if mean is not None}
                books.draw(version, {"heldout": means.overall, **own})
                books.write_summary(monitor.status, **{key: means.overall})

        def save() -> None:
            monitor.get(learner.submit("checkpoint", settings.run.keep_checkpoints), "saving", interruptible=False)

        books.record_gap(monitor.get(learner.submit("push"), "checking the engine"))
        if settings.engine.name == "vllm":
            monitor.watched.append(learner.submit("heal"))
        if start == 0:
            score_heldout(0, "heldout_before")
        schedule = Schedule(algorithm.groups_per_step, algorithm.max_staleness, start, settings.steps, position)
        fetch(buffer.submit("start_training", plan.tasks, schedule, algorithm))
        try:
            for step in range(start + 1, settings.steps + 1):
                books.record_step(_take_step(monitor, buffer, learner, f"step {step}/{settings.steps}"), monitor.status)
                if step % settings.run.checkpoint_every == 0:
                    save()
        except (KeyboardInterrupt, Exception):
            if not monitor.stop_at_once:
                log.info("Saving the last finished step")
                try:
                    ray.get(learner.submit("checkpoint", settings.run.keep_checkpoints))
                except RayError as error:  # The learner may be what failed.
                    log.warning("It could not be saved. %s", summarise(error))
            raise
        finally:
            books.write_summary(monitor.status)
        save()
        score_heldout(settings.steps, "heldout_after")
        return books.write_summary(monitor.status)


def _take_step(monitor: Monitor, buffer: Actor, learner: Actor, title: str) -> dict[str, Any]:
    started = time.monotonic()
    batch = buffer.submit("take")
    monitor.wait(batch, f"{title}: waiting for rollouts")
    waited_s = time.monotonic() - started
    metrics = monitor.get(learner.submit("step", batch), f"{title}: training", interruptible=False)
    fetch(buffer.submit("set_version", metrics["step"]))
    monitor.headline = f"reward {metrics['reward']:.2f}"
    status = monitor.status
    log.info(
        "%s | reward %.2f | %d in flight | %d faults | log-probability gap %.1e | %d passes | %.0f s",
        *(title, metrics["reward"], status.in_flight, status.faults.total(), metrics["logprob_gap"]),
        *(metrics["passes"], time.monotonic() - started),
    )
    if metrics["skipped_fraction"]:
        log.warning("%s: the gradient was not finite, so an update was skipped", title)
    return metrics | {"time/wait_s": waited_s}
