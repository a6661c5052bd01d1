"""A fork: an evaluation of one task, in a run folder of its own, whose attempts begin with a stored rollout's calls."""

import logging
import secrets
from typing import Any

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.resuming.call_files import CallFiles
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path, writing_to
from clawtree.core.storage.rollout_log import read_outlines
from clawtree.core.storage.run_folder import is_run
from clawtree.jobs.plan.plan import prepare
from clawtree.jobs.replay.origin import Origin

log = logging.getLogger(__name__)


def run_fork(origin: Origin) -> dict[str, Any]:
    """Run the attempts, and return how each went.

    The record is laid into the new folder as if each attempt had been cut off there, so they go on in the usual way.
    """
    settings = origin.settings
    is_taken = settings.run.dir and is_run(user_path(settings.run.dir))
    require(not is_taken, f"{settings.run.dir} already holds a run; name a new run.dir, or leave it out")
    with prepare("eval", settings, only=origin.task) as plan:
        from clawtree.jobs.evaluate.job import run_evaluation

        assert plan.tasks is not None
        log.info("Replaying %d calls; %s goes on from turn %d", len(origin.calls), plan.model, origin.turn)
        folder = plan.folder.path
        with writing_to(folder):
            for member in range(settings.tasks.attempts):
                assignment = Assignment(plan.tasks[0], plan.harnesses[0], "eval", 0, member, version=0, seed=0)
                CallFiles(folder).store(secrets.token_hex(8), origin.record(assignment.slot))
        run_evaluation(plan)
    attempts = [
        {"id": each.id, "score": each.score, "end": each.end, "replayed": each.replayed, "mismatch": each.mismatch}
        for each in read_outlines(folder)
        if not each.fault
    ]
    return {
        "run_dir": str(folder),
        "model": plan.model,
        "fork_of": origin.rollout.id,
        "old_score": origin.rollout.score,
        "from_turn": origin.turn,
        "attempts": attempts,
    }
