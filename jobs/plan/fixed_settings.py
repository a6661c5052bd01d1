"""The settings that a run was stored with, and which of them a resume must keep."""

import logging
from typing import Any

from clawtree.core.errors import InputError, require
from clawtree.core.settings import OnResume
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.recipe import flat_settings, load_settings, read_recipe
from clawtree.jobs.config.secret_settings import without_secrets
from clawtree.jobs.config.settings import RESUME_RULES, Settings
from clawtree.jobs.plan.finished_run import FURTHER_WORK, is_finished

_CHOOSING_CHATS = {"collect", "algorithm.labels"}

log = logging.getLogger(__name__)


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    """By dotted key. A run from before `verifier.averaging` was scored by ClawGym's own `reward.sh`."""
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
            f"{folder.path} holds a run with {key}={stored[key]}, not {value}; set it back, or name a new run.dir",
        )
    _require_work_left(folder, settings, stored, changed)
    for key, value in changed.items():
        log.info("Resuming with %s=%s (it was %s)", key, value, without_secrets(stored[key]))


def _inherit(stored: dict[str, Any], settings: Settings, folder: RunFolder) -> None:
    if settings.verifier.averaging == "auto":
        settings.verifier.averaging = stored["verifier.averaging"]
    settings.sampling.max_tokens = settings.sampling.max_tokens or stored["sampling.max_tokens"]
    settings.harness.max_turns = settings.harness.max_turns or stored["harness.max_turns"]
    settings.harness.timeout_s = settings.harness.timeout_s or stored["harness.timeout_s"]
    for name in ("keep_checkpoints", "keep_best"):
        if (kept := stored[f"run.{name}"]) > getattr(settings.run, name):
            log.info("run.%s stays %d, so that no checkpoint is removed; lower it in %s", name, kept, folder.config)
            setattr(settings.run, name, kept)


def _require_work_left(folder: RunFolder, settings: Settings, stored: dict[str, Any], changed: dict[str, Any]) -> None:
    """A finished run would do nothing with new settings, and store them as if they had made its results."""
    further = FURTHER_WORK.get(folder.job)
    if further is None or changed.get(further, 0) > stored[further]:
        return
    ignored = [key for key in changed if RESUME_RULES[key] is not OnResume.FREE]
    if folder.job == "collect":
        ignored = [key for key in ignored if not _is_among(key, _CHOOSING_CHATS)]
    if ignored and is_finished(folder, settings):
        key = ignored[0]
        raise InputError(
            f"{folder.path} is finished, with {key}={without_secrets(stored[key])}, so {key}={changed[key]} would have "
            f"no effect; name a new run.dir, or raise {further} to go on"
        )


def _is_among(key: str, keys_and_sections: set[str]) -> bool:
    return key in keys_and_sections or key.partition(".")[0] in keys_and_sections
