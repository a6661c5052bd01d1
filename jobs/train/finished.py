"""Telling, before any actor starts, that a launch of `train` would only repeat the stored results."""

import logging
from typing import Any

from clawtree.core.settings import OnResume
from clawtree.core.storage.run_folder import LaunchRecord, read_launches
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import RESUME_RULES
from clawtree.jobs.plan import provenance
from clawtree.jobs.plan.digests import task_digest
from clawtree.jobs.plan.fixed_settings import is_finished
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.terminal import heartbeat

log = logging.getLogger(__name__)


def finished_summary(plan: Plan) -> dict[str, Any] | None:
    """Return the stored summary, if there is no step to take, no held-out attempt to score and no setting to apply."""
    summary = plan.folder.read_summary()
    steps = plan.settings.steps
    if summary.get("steps") != steps:
        return None
    if any(entry["overall"]["lost_attempts"] for entry in summary.get("heldout", []) if entry["step"] == steps):
        return None
    with heartbeat(lambda: "checking the last checkpoint"):
        if not (_is_unchanged(plan) and is_finished(plan.folder, plan.settings)):
            return None
    log.info("%s is finished, at step %d. To train more, raise steps, or name a new run.dir.", plan.folder.path, steps)
    return summary


def _is_unchanged(plan: Plan) -> bool:
    """Return whether the launch that took the last step, and each one since, was the same as this one."""
    for launch in reversed(read_launches(plan.folder.path)):
        if not _is_same(launch, plan):
            return False
        if launch.step < plan.settings.steps:
            return True
    return False


def _is_same(launch: LaunchRecord, plan: Plan) -> bool:
    for key, value in flat_settings(plan.settings).items():
        if RESUME_RULES[key] is not OnResume.FREE and launch.settings.get(key, value) != value:
            return False
    if not (plan.heldout and plan.rollouts):
        return True
    digests = {plan.heldout.about(index).id: task_digest(plan.heldout[index]) for index in range(len(plan.heldout))}
    return (
        launch.digests == digests
        and launch.harnesses == plan.rollouts.harness_versions()
        and launch.verifier == provenance.verifier_digest(plan.settings)
    )
