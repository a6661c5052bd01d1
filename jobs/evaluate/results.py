"""Reading one evaluation back from a run folder: an `eval` run's, or a training run's at one step."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from clawtree.bench.metrics import Scores
from clawtree.core.errors import InputError, require
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, evaluation_outlines, open_run, read_launches
from clawtree.jobs.config.job_table import JOBS
from clawtree.jobs.config.run_names import split_step
from clawtree.jobs.plan.earlier_run import named_step
from clawtree.jobs.plan.fixed_settings import stored_settings


@dataclass(frozen=True)
class Results:
    """One stored evaluation."""

    folder: RunFolder
    step: int | None
    """The training step, or `None` for an `eval` run."""
    settings: dict[str, Any]
    launch: LaunchRecord | None
    """The launch that gave these scores, or last found that they still count."""
    tasks: list[str]
    """The ids of all tasks that it set out to score."""
    scores: Scores


def read_results(run: str | os.PathLike[str]) -> Results:
    """Read the evaluation in a run folder, or in `FOLDER@STEP` with a number, `best` or `last`."""
    path, name = split_step(run)
    folder = open_run(path)
    job = JOBS.get(folder.job)
    if job is None or not job.can_be_compared:
        raise InputError(f"{path} holds a run of `{folder.job}`; give one of `eval` or `train`")
    require(job.is_rl or not name, f"{path} holds an evaluation, which has no steps; leave out @{name}")

    found: dict[int, dict[tuple[str, str, int], float]] = defaultdict(dict)
    for rollout in evaluation_outlines(folder.path):
        assert rollout.score is not None
        found[rollout.version][rollout.harness, rollout.task, rollout.member] = rollout.score
    step = _choose_step(folder, name, sorted(found)) if job.is_rl else 0
    require(found.get(step), f"{path} holds no score yet; run its `clawtree eval` command to the end")

    launch = next((launch for launch in reversed(read_launches(folder.path)) if launch.step <= step), None)
    if launch:
        settings = launch.settings
        tasks = launch.digests
    else:  # The run is from before launches were recorded.
        settings = stored_settings(folder)
        tasks = dict.fromkeys(sorted(task for _, task, _ in found[step]), "")
    scores: Scores = {}
    for (harness, task, member), score in found[step].items():
        if task in tasks and member < settings["tasks.attempts"]:
            scores.setdefault(harness, {}).setdefault(task, []).append(score)
    return Results(folder, step if job.is_rl else None, settings, launch, list(tasks), scores)


def _choose_step(folder: RunFolder, name: str, versions: list[int]) -> int:
    """Return the step that `name` stands for, among the policy `versions` that have held-out scores."""
    summary = folder.read_summary()
    steps = [version for version in versions if version <= summary.get("steps", 0)]
    require(steps, f"{folder.path} holds no held-out score; train with tasks.heldout=PATH, or use `clawtree eval`")
    finished = [entry["step"] for entry in summary.get("heldout", []) if entry["step"] in steps]
    step = named_step(folder.path, name or None, max(finished or steps))
    require(step in steps, f"{folder.path} was not scored at step {step}; name one of: {', '.join(map(str, steps))}")
    return step
