"""The `collect` job: an evaluation of the teacher that keeps every request, and exports the good rollouts."""

import json
import logging
from collections.abc import Iterator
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
    from clawtree.jobs.evaluate.job import run_evaluation

    summary, path, kept, lines = run_evaluation(plan), plan.folder.path / CHATS, 0, 0
    with writing_to(plan.folder.path):
        with atomic_file(path) as file:
            for rollout, lessons in good_rollouts(plan.folder.path, plan.settings):
                about = {"rollout": rollout.id, "task": rollout.task, "harness": rollout.harness}
                for chat in (chats := chats_of(lessons)):
                    chat["clawtree"] = {"version": version_of(chat), **about, "score": rollout.score}
                    file.write(json.dumps(chat) + "\n")
                kept, lines = kept + 1, lines + len(chats)
        summary |= {"kept": kept, "chats": lines, "file": str(path)}
        plan.folder.write_summary(summary)
    if not kept:
        log.warning("No rollout reaches collect.min_score, so %s is empty", path)
    return summary


def good_rollouts(run_dir: Path, settings: Settings) -> Iterator[tuple[Rollout, list[Demonstration]]]:
    """Of the tasks and attempts that the run's last start asked for."""
    for start in read_launches(run_dir)[-1:]:
        thresholds = settings.collect.min_score, start.settings["collect.min_score"], MIN_SCORE
        least = next(each for each in thresholds if each is not None) - ROUNDING
        for rollout in evaluation_rollouts(run_dir):
            wanted = rollout.task in start.digests and rollout.member < start.settings["tasks.attempts"]
            if wanted and (rollout.score or 0) >= least:
                lessons = list(
                    demonstrations_of(rollout.calls, settings.algorithm.labels, partial(read_image, run_dir))
                )
                if any(lesson.trained for lesson in lessons):
                    yield rollout, lessons
