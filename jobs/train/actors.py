"""The actors that a training run needs, started and checked."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.learner.plan import LearnerPlan
from clawtree.actors.model_files.delivery import ModelSource
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.supervision.supervisor import Supervisor
from clawtree.jobs.train.stepping import wait_for_model

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingActors:
    """The actors that the training loop calls, and the supervisor through which it waits for them."""

    supervisor: Supervisor
    learner: Actor["Learner"]
    buffer: Actor[RolloutBuffer]
    first_logprob_gap: float
    """The gap between the engines' and the learner's log-probabilities after the first weight sync."""


def start_training_actors(plan: Plan, run_actors: RunActors, resume: Checkpoint | None) -> TrainingActors:
    """Start the engines, learner, proxy and rollout workers, and sync the learner's weights to the engines."""
    settings = plan.settings
    supervisor = run_actors.supervisor
    engines = run_actors.start_engines(trained=True)
    teacher = settings.algorithm.teacher
    learner_plan = LearnerPlan(
        model=plan.model,
        algorithm=settings.algorithm,
        settings=settings.learner,
        temperature=settings.sampling.temperature,
        seed=settings.seed,
        compute=run_actors.hardware.compute,
        run_dir=plan.folder.path,
        resume=resume,
        engine=settings.engine.entry,
        context=plan.context,
        transfer=run_actors.hardware.transfer(),
        colocated=run_actors.hardware.colocated,
        teacher=ModelSource.of(teacher, run_actors.hardware.here) if teacher else None,
        steps=settings.steps,
    )
    log.debug("The learner has %s; weights go by %s", learner_plan.compute, learner_plan.transfer)
    learner = run_actors.start_learner(learner_plan, engines)
    loading = submit(learner.remote.start)
    proxies = run_actors.start_proxy(engines, record_experts=settings.learner.replay_experts)
    buffer = run_actors.start_rollouts(proxies)
    wait_for_model(supervisor, loading)

    obstacle = supervisor.get(submit(learner.remote.connect), "checking the engine")
    if obstacle:
        log.warning("Weights travel through Ray, which is slower than NCCL: %s", obstacle)
    gap = supervisor.get(submit(learner.remote.sync_weights), "checking the engine")
    # This call runs for as long as the learner does, and gives its weights to any engine that Ray restarts.
    supervisor.watched.append(submit(learner.remote.resync))
    return TrainingActors(supervisor, learner, buffer, gap)
