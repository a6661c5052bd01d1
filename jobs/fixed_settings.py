"""The settings that a run was stored with, and which of them a resume must keep."""

import logging
from typing import Any

from clawtree.core.errors import require
from clawtree.core.run_folder import RunFolder
from clawtree.jobs.recipe import flat_settings, load_settings, read_recipe
from clawtree.jobs.settings import Settings

_FIXED = {
    "model",
    "context",
    "seed",
    "tasks",
    "harness",
    "gui",
    "sandbox.image",
    "sampling",
    "endpoint",
    "verifier.name",
    "verifier.averaging",
    "verifier.rubrics",
    "verifier.code_weight",
    "verifier.judge",
    "verifier.judge_model",
    "verifier.judge_chars",
    "verifier.user",
    "verifier.user_model",
    "algorithm.name",
    "proxy.renderer",
    "learner.lora_rank",
    "learner.lora_alpha",
    "learner.lora_targets",
    "collect.replay",
    "sft.batch_size",
}
"""With other values of these, a resumed run would mix scores, weights or data positions that do not belong together."""

log = logging.getLogger(__name__)


def stored_settings(folder: RunFolder) -> dict[str, Any]:
    """By dotted key. A run from before `verifier.averaging` was scored by ClawGym's own `reward.sh`."""
    averaging = read_recipe(folder.config).get("verifier.averaging", "published")
    return flat_settings(load_settings(folder.config)) | {"verifier.averaging": averaging}


def require_same_run(folder: RunFolder, settings: Settings) -> None:
    """Changes that are allowed are announced. `verifier.averaging=auto` becomes what the run has."""
    stored = stored_settings(folder)
    if settings.verifier.averaging == "auto":
        settings.verifier.averaging = stored["verifier.averaging"]
    for key, value in flat_settings(settings).items():
        if value != stored[key]:
            require(
                key == "tasks.attempts" or _FIXED.isdisjoint([key, key.partition(".")[0]]),
                f"{folder.path} holds a run with {key}={stored[key]}, not {value}; set it back, or name a new run.dir",
            )
            log.info("Resuming with %s=%s (it was %s)", key, value, stored[key])
