"""The actors that a training run needs, started and checked."""

import logging
from typing import TYPE_CHECKING

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.learner.worker import LearnerPlan
from clawtree.actors.runtime.hosting import Actor, submit
from clawtree.core.storage.checkpoints import Checkpoint
from clawtree.jobs.launch.run_actors import Fleet
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.train.stepping import wait_for_model

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import CentralLearner

log = logging.getLogger(__name__)


def start_training_actors(
    plan: Plan, fleet: Fleet, resume: Checkpoint | None
) -> tuple[Actor["CentralLearner"], Actor[RolloutBuffer], float]:
    """Return the learner, the buffer, and the log-probability gap of the first push."""
    settings = plan.settings
    monitor = fleet.monitor
    engines = fleet.start_engines(trained=True)
    learner_plan = LearnerPlan(
        plan.model,
        settings.algorithm,
        settings.learner,
        settings.sampling.temperature,
        settings.seed,
        fleet.hardware.compute,
        plan.folder.path,
        resume,
        settings.engine.name,
        plan.context,
        fleet.hardware.transfer(),
        fleet.hardware.colocated,
    )
    learner = fleet.start_learner(learner_plan, engines)
    loading = submit(learner.remote.start)
    buffer = fleet.start_rollouts(fleet.start_proxy(engines, record_experts=settings.learner.replay_experts))
    wait_for_model(monitor, loading)
    if obstacle := monitor.get(submit(learner.remote.connect), "checking the engine"):
        log.warning("Weights travel through Ray, which is slower than NCCL: %s", obstacle)
    gap = monitor.get(submit(learner.remote.push), "checking the engine")
    monitor.watched.append(submit(learner.remote.heal))
    return learner, buffer, gap
