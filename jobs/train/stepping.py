"""What the step loops of `train` and `sft` share: loading the model, skipped steps, and saving."""

import logging
from contextlib import suppress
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
    """Wait for `Learner.start`, and warn if the model cannot train on the prefix forest."""
    facts = supervisor.get(loading, "loading the model")
    log.debug("The learner's passes: %s", facts.budget)
    if facts.budget.resident_tokens is not None:
        log.info("Beyond %d tokens, the learner keeps a path in the host's memory", facts.budget.resident_tokens)
    if facts.lacks_gpu_kernels:
        log.warning(
            "Linear attention runs many times slower without its kernels; install the extra `cuda` on GPU nodes"
        )
    if why := facts.fallback_reason:
        log.warning("The model trains on merged chains, which is exact but slower than the forest: %s", why)


def count_skipped(in_a_row: int, skipped_fraction: float, limit: int = MAX_SKIPPED_STEPS) -> int:
    """Return the steps in a row that made no update, this one included. Too many end the run."""
    in_a_row = in_a_row + 1 if skipped_fraction == 1 else 0
    if in_a_row >= limit:
        raise ClawtreeError(f"the loss or its gradient was not finite in {in_a_row} steps in a row")
    return in_a_row


def saved_step(run_dir: Path) -> int:
    """Return the step of the last checkpoint, or 0."""
    step, _ = resume_point(last_checkpoint(run_dir))
    return step


def start_saving(supervisor: Supervisor, learner: Actor["Learner"], keep: int) -> None:
    """Have the learner write a checkpoint while it goes on, and keep the latest `keep`."""
    log.debug("Saving a checkpoint")
    supervisor.get(submit(learner.remote.checkpoint, keep), "saving", interruptible=False)


def finish_saving(supervisor: Supervisor, learner: Actor["Learner"]) -> None:
    """Wait for the checkpoint that is being written. A first Ctrl-C lets it finish."""
    supervisor.get(submit(learner.remote.saved), "saving", interruptible=False)


def save(supervisor: Supervisor, learner: Actor["Learner"], keep: int) -> None:
    start_saving(supervisor, learner, keep)
    finish_saving(supervisor, learner)


def save_before_stopping(supervisor: Supervisor, learner: Actor["Learner"], keep: int) -> None:
    """Save the last finished step, unless the run must end at once."""
    if supervisor.stop.at_once:
        return
    log.info("Saving the last finished step")
    try:
        ray.get(submit(learner.remote.checkpoint, keep))
        ray.get(submit(learner.remote.saved))
    except RayError as error:  # The learner may be what failed.
        log.warning("It could not be saved. %s", summarise(error))


def finish_before_failing(supervisor: Supervisor, learner: Actor["Learner"]) -> None:
    """Let the checkpoint that is being written become whole, unless the run must end at once."""
    if not supervisor.stop.at_once:
        with suppress(RayError):  # The learner may be what failed.
            ray.get(submit(learner.remote.saved))
