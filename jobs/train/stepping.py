"""What the step loops of `train` and `sft` share: loading the model, skipped steps, and saving."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import ray
from ray.exceptions import RayError

from clawtree.actors.runtime.hosting import Actor, submit, summarise
from clawtree.core.errors import ClawtreeError
from clawtree.core.storage.checkpoints import last_checkpoint, resume_point
from clawtree.jobs.supervision.supervisor import Supervisor

if TYPE_CHECKING:
    from clawtree.actors.learner.learner import Learner

MAX_SKIPPED_STEPS = 10

log = logging.getLogger(__name__)


def wait_for_model(supervisor: Supervisor, loading: ray.ObjectRef) -> None:
    if why := supervisor.get(loading, "loading the model").fallback_reason:
        log.warning("The model trains on merged chains, which is exact but slower than the forest: %s", why)


def count_skipped(in_a_row: int, skipped_fraction: float, most: int = MAX_SKIPPED_STEPS) -> int:
    """Return the steps in a row that made no update, this one included. Too many end the run."""
    in_a_row = in_a_row + 1 if skipped_fraction == 1 else 0
    if in_a_row >= most:
        raise ClawtreeError(f"the loss or its gradient was not finite in {in_a_row} steps in a row")
    return in_a_row


def saved_step(run_dir: Path) -> int:
    return resume_point(last_checkpoint(run_dir))[0]


def save(supervisor: Supervisor, learner: Actor["Learner"], keep: int) -> None:
    supervisor.get(submit(learner.remote.checkpoint, keep), "saving", interruptible=False)


def save_before_stopping(supervisor: Supervisor, learner: Actor["Learner"], keep: int) -> None:
    """Save the last finished step, unless the run must end at once."""
    if supervisor.stop.at_once:
        return
    log.info("Saving the last finished step")
    try:
        ray.get(submit(learner.remote.checkpoint, keep))
    except RayError as error:  # The learner may be what failed.
        log.warning("It could not be saved. %s", summarise(error))
