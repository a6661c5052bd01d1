"""The `train` job: the driver's main loop. Read `TrainingLoop.run` from top to bottom.

The driver only waits, reports and saves. Three things run beside it:

- Rollout workers pull tasks from the buffer, and return scored rollouts (actors/rollout/worker.py). They never stop
  for the learner: only the buffer's staleness bound holds them back (actors/buffer/schedule.py).
- The buffer gathers rollouts into groups, and hands out one batch of groups for each step (actors/buffer/buffer.py).
- The learner trains on a batch, and syncs the new weights to the engines (actors/learner/learner.py).

If the learner or the buffer dies, `run_with_restarts` calls `_load` and `_train` again with new actors.
"""

import logging
import shlex
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from clawtree.actors.buffer.hints.hints import Hints
from clawtree.actors.buffer.schedule import Schedule
from clawtree.actors.model_files.local import expert_count, fetch_model
from clawtree.actors.runtime.hosting import by_reference, submit
from clawtree.core.errors import ClawtreeError, WeightSyncError, require
from clawtree.core.storage.checkpoints import Checkpoint, DataPosition, checkpoint_to_resume, keep_best, resume_point
from clawtree.core.storage.run_folder import read_launches
from clawtree.jobs.evaluate.job import summarise_scores
from clawtree.jobs.launch.clients import clients_of
from clawtree.jobs.launch.restarts import run_with_restarts
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.overlap import warn_of_overlap
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.metrics_logger import TrainingLogger
from clawtree.jobs.reporting.notebook import StepCallback, show_steps
from clawtree.jobs.reporting.wandb_logger import WandbLogger
from clawtree.jobs.resume.branching import start_branch
from clawtree.jobs.resume.launches import record_launch
from clawtree.jobs.resume.reusable_rollouts import find_reusable_rollouts, forbid_reuse
from clawtree.jobs.supervision.supervisor import fetch
from clawtree.jobs.train.actors import TrainingActors, start_training_actors
from clawtree.jobs.train.hints import check_hints, plan_hints
from clawtree.jobs.train.stepping import (
    count_skipped,
    finish_saving,
    save,
    save_before_stopping,
    saved_step,
    start_saving,
)
from clawtree.jobs.train.tasks import TrainingTasks, plan_training_tasks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredState:
    """The state of a run, as its folder holds it. A new run is at step 0."""

    checkpoint: Checkpoint | None
    step: int
    position: DataPosition
    """The groups that have been admitted and trained."""
    tasks: TrainingTasks
    hints: Hints | None
    heldout_categories: dict[str, str]
    logger: TrainingLogger


def run_training(plan: Plan, on_step: StepCallback | None = None) -> dict[str, Any]:
    """Train up to `steps`, from the last checkpoint if there is one, and return the run's summary."""
    check_hints(plan)
    start_branch(plan)
    if plan.tasks and plan.heldout:
        warn_of_overlap(plan.tasks, plan.heldout, plan.settings)
    log.info("Curves and rollouts: clawtree view %s", shlex.quote(str(plan.folder.path)))
    return run_with_restarts(
        plan, begin=partial(_load, plan), work=partial(_train, plan, on_step), progress=partial(_saved_step, plan)
    )


def _load(plan: Plan) -> StoredState:
    """Read the checkpoint, the task order and the reusable rollouts from the run folder, and record this launch."""
    assert plan.tasks is not None
    settings = plan.settings
    run_dir = plan.folder.path
    checkpoint = checkpoint_to_resume(run_dir)
    step, position = resume_point(checkpoint)
    require(step <= settings.steps, f"{run_dir} is already at step {step}; raise steps, or name a new run.dir")
    if checkpoint:
        log.info("Resuming from step %d", step)
    launch = record_launch(plan, plan.heldout, step)
    launches = read_launches(run_dir)

    reusable = find_reusable_rollouts(run_dir, launches, position, settings.algorithm.max_staleness)
    if reusable and settings.learner.replay_experts and expert_count(fetch_model(plan.model)):
        log.debug("No rollout is reused, since the experts that they were sampled with are not stored")
        reusable = []
    clients = clients_of(plan)
    if clients and clients.name_tasks:  # The run knows their tasks only by name, so none can have changed.
        tasks = replace(plan_training_tasks(run_dir, settings, plan.tasks, None, position, [], step), reusable=reusable)
    else:
        tasks = plan_training_tasks(run_dir, settings, plan.tasks, plan.heldout, position, reusable, step)
    if tasks.reusable:
        log.info("%d finished rollouts are fresh enough to train on", len(tasks.reusable))
    hints = plan_hints(plan, step)

    wandb = WandbLogger(settings.run.wandb, run_dir, launches) if settings.run.wandb else None
    logger = TrainingLogger(plan.folder, step, plan.no_reset, wandb, plan.skipped)
    return StoredState(checkpoint, step, position, tasks, hints, launch.categories, logger)


def _train(plan: Plan, on_step: StepCallback | None, run_actors: RunActors, stored: StoredState) -> dict[str, Any]:
    with closing(stored.logger):
        actors = start_training_actors(plan, run_actors, stored.checkpoint)
        return TrainingLoop(plan, stored, actors, on_step).run()


def _saved_step(plan: Plan, run_actors: RunActors) -> int:
    return saved_step(plan.folder.path)


class TrainingLoop:
    """The steps of one set of actors, from the stored step to the last."""

    def __init__(
        self, plan: Plan, stored: StoredState, actors: TrainingActors, on_step: StepCallback | None = None
    ) -> None:
        self._on_step = on_step
        self._plan = plan
        self._settings = plan.settings
        self._stored = stored
        self._logger = stored.logger
        self._supervisor = actors.supervisor
        self._buffer = actors.buffer
        self._learner = actors.learner
        self._skipped_in_a_row = 0
        self._logger.record_gap(actors.first_logprob_gap)

    def run(self) -> dict[str, Any]:
        """Step, save and evaluate until the last step, and return the run's summary."""
        run = self._settings.run
        stored_step = self._stored.step
        last_step = self._settings.steps

        show_steps(stored_step, last_step)
        self._keep_best_checkpoints()
        if stored_step < last_step and self._is_evaluated(stored_step):
            self._evaluate(stored_step)
        self._start_rollouts()
        try:
            for step in range(stored_step + 1, last_step + 1):
                self._step(step)
                if step % run.checkpoint_every == 0 or self._is_evaluated(step):
                    start_saving(self._supervisor, self._learner, run.keep_checkpoints)
                if step < last_step:
                    if self._is_evaluated(step):
                        self._evaluate(step)
                    self._announce(step)
        except (KeyboardInterrupt, Exception) as failure:
            if isinstance(failure, WeightSyncError):
                forbid_reuse(self._plan.folder)
            save_before_stopping(self._supervisor, self._learner, run.keep_checkpoints)
            raise
        finally:
            self._logger.write_summary(self._supervisor.status)
        save(self._supervisor, self._learner, run.keep_checkpoints)
        final_score = self._evaluate(last_step) if self._plan.heldout else None
        summary = self._logger.write_summary(self._supervisor.status, heldout_after=final_score)
        if stored_step < last_step:
            self._announce(last_step)
        return summary

    def _start_rollouts(self) -> None:
        """Have the buffer hand training tasks to the rollout workers, which are already waiting for some."""
        assert self._plan.tasks is not None
        algorithm = self._settings.algorithm
        tasks = self._stored.tasks
        schedule = Schedule(
            groups_per_step=algorithm.groups_per_step,
            max_staleness=algorithm.max_staleness,
            step=self._stored.step,
            steps=self._settings.steps,
            position=self._stored.position,
        )
        started = submit(
            self._buffer.remote.start_training,
            self._plan.tasks,
            schedule,
            algorithm,
            reusable=tasks.reusable,
            order=tasks.order,
            screening=tasks.screening,
            hints=self._stored.hints,
        )
        fetch(started)
        tasks.reusable.clear()  # The buffer has them now, so the driver frees its copy.

    def _step(self, step: int) -> None:
        """Wait for a batch, have the learner train on it and sync its weights, and tell the buffer the new version."""
        title = f"step {step}/{self._settings.steps}"
        started = time.monotonic()
        batch = submit(self._buffer.remote.take)
        self._supervisor.wait(batch, f"{title}: waiting for rollouts")
        waited_s = time.monotonic() - started
        log.debug("%s: the batch was ready after %.1f s", title, waited_s)

        # The batch goes from the buffer straight to the learner. A first Ctrl-C lets the update finish.
        update = submit(self._learner.remote.step, by_reference(batch))
        metrics = self._supervisor.get(update, f"{title}: training", interruptible=False)

        self._show_step(title, metrics, time.monotonic() - started)
        self._logger.record_step(metrics | {"time/wait_s": waited_s}, self._supervisor.status)
        self._skipped_in_a_row = count_skipped(self._skipped_in_a_row, metrics["skipped_fraction"])
        fetch(submit(self._buffer.remote.set_version, step))  # The buffer may now admit further groups.

    def _announce(self, step: int) -> None:
        """Tell the calling program of a step. Its line of metrics has any held-out score by now."""
        show_steps(step, self._settings.steps)
        if self._on_step:
            self._on_step(self._plan.folder.read_metrics()[-1])

    def _is_evaluated(self, step: int) -> bool:
        every = self._settings.run.eval_every or self._settings.steps
        return bool(self._plan.heldout) and step % every == 0

    def _evaluate(self, step: int) -> float | None:
        """Score the held-out tasks and return their mean. No step is taken meanwhile, so all tokens are on-policy."""
        assert self._plan.heldout is not None
        attempts = self._settings.tasks.attempts
        temperature = self._settings.tasks.heldout_temperature
        evaluation = submit(self._buffer.remote.evaluate, self._plan.heldout, attempts, step, temperature)
        scores = self._supervisor.get(evaluation, f"step {step}: scoring held-out tasks")
        finish_saving(self._supervisor, self._learner)  # A score is recorded only for a step that is on the disk.
        faults = fetch(submit(self._buffer.remote.last_faults))
        results = summarise_scores(
            scores, faults, self._stored.heldout_categories, attempts, self._settings.tasks.names
        )
        mean = results["overall"]["mean_score"]
        if not mean:
            if step in (0, self._settings.steps):
                raise ClawtreeError(f"every evaluation rollout faulted; {self._supervisor.status.last_fault}")
            return None
        log.info("Held-out score at step %d: %.3f (%.3f to %.3f)", step, mean["value"], mean["low"], mean["high"])
        self._logger.record_heldout(step, results, self._supervisor.status)
        self._keep_best_checkpoints()
        return mean["value"]

    def _keep_best_checkpoints(self) -> None:
        run = self._settings.run
        keep_best(self._plan.folder.path, self._logger.ranking(), run.keep_best, run.keep_checkpoints)

    def _show_step(self, title: str, metrics: dict[str, Any], seconds: float) -> None:
        status = self._supervisor.status
        names = {"reward": "reward", "hints/reward": "with hints"}
        reward = " | ".join(f"{name} {metrics[key]:.2f}" for key, name in names.items() if key in metrics)
        self._supervisor.headline = reward
        parts = [title, reward, f"{status.in_flight} in flight", f"{status.faults.total()} faults"]
        if status.crashes:
            parts.append(f"{status.crashes.total()} crashed")
        parts += [
            f"log-probability gap {metrics['logprob_gap']:.1e}",
            f"passes {metrics['passes']:.0f}",
            f"{seconds:.0f} s",
        ]
        log.info("%s", " | ".join(parts))
        if metrics["skipped_fraction"]:
            log.warning("%s: the loss or its gradient was not finite, so an update was skipped", title)
        if metrics["engines_restored"]:
            log.warning("%s: an engine was lost, and another has taken its place", title)
