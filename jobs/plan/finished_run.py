"""Whether a run has anything left to do."""

from clawtree.core.storage.checkpoints import find_damage, last_checkpoint
from clawtree.core.storage.run_folder import RunFolder
from clawtree.jobs.config.settings import Settings

FURTHER_WORK = {"train": "steps", "sft": "sft.epochs", "eval": "tasks.attempts", "collect": "tasks.attempts"}
"""By job, the setting that makes a finished run go on."""


def is_finished(folder: RunFolder, settings: Settings) -> bool:
    """Whether a start would only repeat the stored results. `settings` are the new start's."""
    summary = folder.read_summary()
    if folder.job == "train":
        scored = not settings.tasks.heldout or summary.get("heldout_after") is not None
        if not scored or summary.get("steps", 0) < settings.steps:
            return False
    elif not summary.get("finished"):
        return False
    if folder.job not in ("train", "sft"):
        return True
    last = last_checkpoint(folder.path)
    return last is not None and last.step >= summary["steps"] and not find_damage(last)
