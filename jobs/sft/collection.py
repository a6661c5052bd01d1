"""The `collect` job: an evaluation of the teacher that keeps every request, and exports the good rollouts."""

import json
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import atomic_file, writing_to
from clawtree.core.storage.images import read_image
from clawtree.core.storage.run_folder import evaluation_rollouts, read_launches
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.sft.chats import chats_of, version_of
from clawtree.proxy.rendering.demonstrations import Demonstration, demonstrations_of

CHATS = "chats.jsonl"
MIN_SCORE = 0.5
ROUNDING = 1e-9

log = logging.getLogger(__name__)


def run_collection(plan: Plan) -> dict[str, Any]:
    """Evaluate the teacher, write chats.jsonl, and return the summary."""
    from clawtree.jobs.evaluate.job import run_evaluation

    summary = run_evaluation(plan)
    path = plan.folder.path / CHATS
    kept = 0
    lines = 0
    with writing_to(plan.folder.path):
        with atomic_file(path) as file:
            for rollout, demonstrations in good_rollouts(plan.folder.path, plan.settings):
                about = {"rollout": rollout.id, "task": rollout.task, "harness": rollout.harness}
                for chat in chats_of(demonstrations):
                    chat["clawtree"] = {"version": version_of(chat), **about, "score": rollout.score}
                    file.write(json.dumps(chat) + "\n")
                    lines += 1
                kept += 1
        summary |= {"kept": kept, "chats": lines, "file": str(path)}
        plan.folder.write_summary(summary)
    if not kept:
        log.warning("No rollout reaches collect.min_score, so %s is empty", path)
    return summary


def good_rollouts(run_dir: Path, settings: Settings) -> Iterator[tuple[Rollout, list[Demonstration]]]:
    """Yield the rollouts that reach the least score, of the tasks and attempts that the run's last launch asked for."""
    launches = read_launches(run_dir)
    if not launches:
        return
    launch = launches[-1]
    thresholds = (settings.collect.min_score, launch.settings["collect.min_score"], MIN_SCORE)
    min_score = next(each for each in thresholds if each is not None)
    log.debug("Taking the rollouts of %s that score at least %g", run_dir, min_score)
    attempts = launch.settings["tasks.attempts"]
    wanted = (each for each in evaluation_rollouts(run_dir) if each.task in launch.digests and each.member < attempts)
    yield from demonstrated(run_dir, wanted, min_score, settings)


def demonstrated(
    run_dir: Path, rollouts: Iterable[Rollout], min_score: float, settings: Settings
) -> Iterator[tuple[Rollout, list[Demonstration]]]:
    """Yield the rollouts that reach the least score, and have a reply to train on. No score counts as 0."""
    read_run_image = partial(read_image, run_dir)
    for rollout in rollouts:
        if (rollout.score or 0) >= min_score - ROUNDING:
            demonstrations = list(demonstrations_of(rollout.calls, settings.algorithm.labels, read_run_image))
            if any(demonstration.trained for demonstration in demonstrations):
                yield rollout, demonstrations
