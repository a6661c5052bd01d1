"""Checking a resume's settings against those that the run was stored with.

Each setting's own field says what a resume does when it has changed: see core/settings.py.
"""

import logging
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.settings import OnResume
from clawtree.core.storage.checkpoints import find_damage, last_checkpoint
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import flat_settings, load_settings, read_recipe
from clawtree.jobs.config.secret_settings import without_secrets
from clawtree.jobs.config.settings import RESUME_RULES, Settings, show_setting

log = logging.getLogger(__name__)


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    """Return a run's settings by dotted key. One from before `verifier.averaging` used ClawGym's own `reward.sh`."""
    averaging = read_recipe(folder.config).get("verifier.averaging", "published")
    return flat_settings(load_settings(folder.config)) | {"verifier.averaging": averaging}


def require_same_run(folder: RunFolder, settings: Settings) -> None:
    """Refuse the changes that a resume cannot take, and announce the others. What is left open gets the run's value."""
    stored = stored_settings(folder)
    _inherit(stored, settings, folder)
    changed = {key: value for key, value in flat_settings(settings).items() if value != stored[key]}
    for key, value in changed.items():
        require(
            RESUME_RULES[key] is not OnResume.FIXED,
            f"{folder.path} holds a run with {key}={without_secrets(stored[key])}, not {show_setting(value)}; "
            "set it back, or name a new run.dir",
        )
    _require_work_left(folder, settings, stored, changed)
    for key, value in changed.items():
        log.info("Resuming with %s=%s (it was %s)", key, show_setting(value), without_secrets(stored[key]))


def _inherit(stored: dict[str, Any], settings: Settings, folder: RunFolder) -> None:
    """Give `settings` the stored limits that they leave open, and never fewer checkpoints than the run keeps."""
    if settings.verifier.averaging == "auto":
        settings.verifier.averaging = stored["verifier.averaging"]
    settings.sampling.max_tokens = settings.sampling.max_tokens or stored["sampling.max_tokens"]
    settings.harness.max_turns = settings.harness.max_turns or stored["harness.max_turns"]
    settings.harness.timeout_s = settings.harness.timeout_s or stored["harness.timeout_s"]
    for name in ("keep_checkpoints", "keep_best"):
        kept = stored[f"run.{name}"]
        if kept > getattr(settings.run, name):
            log.info("run.%s stays %d, so that no checkpoint is removed; lower it in %s", name, kept, folder.config)
            setattr(settings.run, name, kept)


def _require_work_left(folder: RunFolder, settings: Settings, stored: dict[str, Any], changed: dict[str, Any]) -> None:
    """Refuse new settings for a finished run, which would store them as if they had made its results."""
    job = JOBS[folder.job]
    if job.extended_by is None or changed.get(job.extended_by, 0) > stored[job.extended_by]:
        return
    for key, value in changed.items():
        section = key.partition(".")[0]
        if RESUME_RULES[key] is OnResume.FREE or key in job.free_when_finished or section in job.free_when_finished:
            continue
        if is_finished(folder, settings):
            raise InputError(
                f"{folder.path} is finished, with {key}={without_secrets(stored[key])}, so {key}={show_setting(value)} "
                f"would have no effect; name a new run.dir, or raise {job.extended_by} to go on"
            )
        return


def is_finished(folder: RunFolder, settings: Settings) -> bool:
    """Return whether a launch with these settings would only repeat the stored results."""
    job = JOBS[folder.job]
    summary = folder.read_summary()
    if job.is_rl:
        is_evaluated = not settings.tasks.has_heldout or summary.get("heldout_after") is not None
        reached_end = is_evaluated and summary.get("steps", 0) >= settings.steps
    else:
        reached_end = bool(summary.get("finished"))
    if not reached_end or not job.has_learner:
        return reached_end
    last = last_checkpoint(folder.path)
    return last is not None and last.step >= summary["steps"] and not find_damage(last)
