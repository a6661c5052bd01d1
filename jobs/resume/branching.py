"""`run.from=RUN@STEP`: a new run that goes on from another's checkpoint, with its optimiser and its place in the data.

The branch then stands alone. Its checkpoint arrives last, so a branching that is interrupted is simply done again.
"""

import logging
import os
import shutil
from pathlib import Path
from typing import Any

from clawtree.actors.buffer.hints.hints import HINTS_FILE
from clawtree.core.errors import InputError, require
from clawtree.core.settings import OnResume
from clawtree.core.storage.checkpoints import BEST, Checkpoint, find_damage, list_checkpoints
from clawtree.core.storage.disk import atomic_folder
from clawtree.core.storage.run_folder import RunFolder, open_run
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import RESUME_RULES, show_setting
from clawtree.jobs.plan.earlier_run import find_checkpoint, run_and_step
from clawtree.jobs.plan.fixed_settings import stored_settings
from clawtree.jobs.plan.plan import Plan

_OF_THE_WEIGHTS = ("model", "learner.lora_rank", "learner.lora_alpha", "learner.lora_targets")
"""The settings that a checkpoint's files depend on."""
_ORDER_FILES = ("tasks.jsonl", "task_lists*.jsonl", "curriculum*.jsonl")
_SCORE_SECTIONS = ("tasks", "harness", "gui", "verifier", "sampling", "context")

log = logging.getLogger(__name__)


def start_branch(plan: Plan) -> None:
    """Fill the run folder from `run.from`, unless it has a checkpoint already."""
    origin = plan.settings.run.from_
    if not origin or list_checkpoints(plan.folder.path):
        return
    found = run_and_step(origin)
    if found is None:
        raise InputError(f"run.from={origin} is no run folder; give RUN or RUN@STEP")
    parent = open_run(found[0])
    job = JOBS.get(parent.job)
    require(job and job.is_rl, f"run.from={origin} is a run of `{parent.job}`; to start from its weights, use model=")
    checkpoint = find_checkpoint(parent.path, found[1] or None)
    before = stored_settings(parent)
    changed = {key: value for key, value in flat_settings(plan.settings).items() if value != before[key]}
    fixed = [key for key in changed if RESUME_RULES[key] is OnResume.FIXED]
    has_same_order = not any(key == "seed" or key.startswith("tasks.") for key in fixed)
    _require_fit(plan, checkpoint, before, changed, has_same_order)

    log.info("Branching from step %d of %s", checkpoint.step, parent.path)
    for key, value in changed.items():
        if not key.startswith("run."):
            log.info("The branch has %s=%s (it was %s)", key, show_setting(value), show_setting(before[key]))
    has_same_scores = not any(key.partition(".")[0] in _SCORE_SECTIONS for key in fixed)
    _copy_history(parent, plan.folder, checkpoint.step, has_same_order, has_same_scores)
    with atomic_folder(plan.folder.path / "checkpoints" / checkpoint.path.name) as partial:
        without_mark = shutil.ignore_patterns(BEST)
        shutil.copytree(checkpoint.path, partial, ignore=without_mark, copy_function=_link_or_copy, dirs_exist_ok=True)


def _require_fit(
    plan: Plan, checkpoint: Checkpoint, before: dict[str, Any], changed: dict[str, Any], has_same_order: bool
) -> None:
    settings = plan.settings
    origin = f"run.from={settings.run.from_}"
    for key in _OF_THE_WEIGHTS:
        require(key not in changed, f"{origin} was trained with {key}={show_setting(before[key])}; give the same")
    require(
        settings.steps > checkpoint.step,
        f"{origin} is at step {checkpoint.step}, and a branch counts on from there; give steps above that",
    )
    require(
        not settings.algorithm.load().critic or checkpoint.critic.is_dir(),
        f"{origin} has no critic, which algorithm={settings.algorithm.name} needs; start anew with model=RUN@STEP",
    )
    require(
        has_same_order or not settings.tasks.curriculum,
        f"a curriculum goes on only with the tasks, seed and curriculum of {origin}; start anew with model=RUN@STEP",
    )
    damage = find_damage(checkpoint)
    require(not damage, f"{checkpoint.path} is damaged ({damage}); restore it, or branch from another step")


def _copy_history(parent: RunFolder, branch: RunFolder, step: int, has_same_order: bool, has_same_scores: bool) -> None:
    """Copy the hints, the order of the tasks and the curves up to `step`, as far as they mean the same there."""
    (branch.path / "rollouts").mkdir(exist_ok=True)
    if (parent.path / HINTS_FILE).exists():
        shutil.copyfile(parent.path / HINTS_FILE, branch.path / HINTS_FILE)
    if has_same_order:
        for pattern in _ORDER_FILES:
            for path in (parent.path / "rollouts").glob(pattern):
                shutil.copyfile(path, branch.path / "rollouts" / path.name)
    if has_same_scores and (parent.path / "metrics.jsonl").exists():
        shutil.copyfile(parent.path / "metrics.jsonl", branch.path / "metrics.jsonl")
        branch.rewind_metrics(step)
        summary = parent.read_summary()
        heldout = [entry for entry in summary.get("heldout", []) if entry["step"] <= step]
        branch.write_summary({"steps": step, "heldout_before": summary.get("heldout_before"), "heldout": heldout})


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    """Share a checkpoint's file, which is never written again. Another disk needs a copy."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
