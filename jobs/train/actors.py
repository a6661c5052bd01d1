"""The actors that a training run needs, started and checked."""

import logging
from typing import TYPE_CHECKING

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.learner.worker import LearnerPlan
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.jobs.launch.run_actors import RunActors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.train.stepping import wait_for_model

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner

log = logging.getLogger(__name__)


def start_training_actors(
    plan: Plan, run_actors: RunActors, resume: Checkpoint | None
) -> tuple[Actor["Learner"], Actor[RolloutBuffer], float]:
    """Return the learner, the buffer, and the log-probability gap of the first push."""
    settings = plan.settings
    supervisor = run_actors.supervisor
    engines = run_actors.start_engines(trained=True)
    learner_plan = LearnerPlan(
        plan.model,
        settings.algorithm,
        settings.learner,
        settings.sampling.temperature,
        settings.seed,
        run_actors.hardware.compute,
        plan.folder.path,
        resume,
        settings.engine.name,
        plan.context,
        run_actors.hardware.transfer(),
        run_actors.hardware.colocated,
    )
    learner = run_actors.start_learner(learner_plan, engines)
    loading = submit(learner.remote.start)
    buffer = run_actors.start_rollouts(run_actors.start_proxy(engines, record_experts=settings.learner.replay_experts))
    wait_for_model(supervisor, loading)
    if obstacle := supervisor.get(submit(learner.remote.connect), "checking the engine"):
        log.warning("Weights travel through Ray, which is slower than NCCL: %s", obstacle)
    gap = supervisor.get(submit(learner.remote.push), "checking the engine")
    supervisor.watched.append(submit(learner.remote.resync))
    return learner, buffer, gap
