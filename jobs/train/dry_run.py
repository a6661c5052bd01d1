"""The dry run of `train --check`: each part of a run once, at its largest, in a folder that is then removed."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.runtime.hosting import submit
from clawtree.bench.tasks.mixture import first_of_each_source
from clawtree.bench.tasks.task import TaskSet
from clawtree.core.errors import ClawtreeError, require
from clawtree.jobs.launch.clients import clients_of
from clawtree.jobs.launch.run_actors import start_run_actors
from clawtree.jobs.plan.estimate import estimate
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.train.actors import TrainingActors, start_training_actors
from clawtree.jobs.train.hints import check_hints
from clawtree.jobs.train.stepping import save

log = logging.getLogger(__name__)


def run_dry_run(plan: Plan) -> dict[str, Any]:
    """Try a rollout, a full-context step, a weight sync and a checkpoint. Return the estimates and measurements."""
    assert plan.tasks is not None
    check_hints(plan)
    settings = plan.settings
    if not settings.algorithm.is_shipped:
        log.warning("A shipped algorithm stands in for yours on the made-up batch; try yours with steps=1")
    settings.algorithm = settings.algorithm.for_dry_run()
    seconds: dict[str, float] = {}

    with start_run_actors(plan) as run_actors:
        supervisor = run_actors.supervisor
        compute = run_actors.hardware.compute
        settings.engine.colocate = "true" if run_actors.hardware.colocated else "false"
        needs = estimate(fetch_model(plan.model), settings, plan.context, compute.dtype, compute.device)
        log.info(
            "Estimated: %.1f GB for each learner worker, %.1f GB for each engine's GPU, %.1f GB of disk",
            needs.learner_gb,
            needs.engine_gb,
            needs.disk_gb,
        )
        free_gb = round(shutil.disk_usage(plan.folder.path).free / 1e9, 1)
        require(
            needs.disk_gb <= free_gb,
            f"checkpoints need {needs.disk_gb:g} GB, and {plan.folder.path.parent} has {free_gb:g} GB free; "
            "lower run.keep_checkpoints, or put run.dir on another disk",
        )
        with _timed("start", seconds):
            actors = start_training_actors(plan, run_actors, resume=None)
        learner = actors.learner
        if not clients_of(plan):  # Agents outside connect only to a real run.
            with _timed("rollout", seconds):
                _try_rollout(plan.tasks, actors)
        with _timed("step", seconds):
            peak = supervisor.get(submit(learner.remote.dry_run, plan.context), f"training on {plan.context} tokens")
        with _timed("push", seconds):
            gap = supervisor.get(submit(learner.remote.sync_weights), "syncing the weights")
        with _timed("checkpoint", seconds):
            save(supervisor, learner, keep=1)
        bandwidth = supervisor.get(submit(learner.remote.all_gather_gb_per_s), "timing the learner's network")
        return {
            "estimate": asdict(needs),
            "measured": {
                "learner_gb": round(peak / 1e9, 3) if peak else None,
                "checkpoint_gb": round(_size(plan.folder.path / "checkpoints") / 1e9, 3),
                "free_disk_gb": free_gb,
                "all_gather_gb_per_s": bandwidth and round(bandwidth, 2),
            },
            "seconds": seconds,
            "logprob_gap": max(actors.first_logprob_gap, gap),
        }


def _try_rollout(tasks: TaskSet, actors: TrainingActors) -> None:
    first = first_of_each_source(tasks)
    scores = actors.supervisor.get(submit(actors.buffer.remote.evaluate, first, 1, 0), "trying a rollout")
    if not all(attempts for by_task in scores.values() for attempts in by_task.values()):
        raise ClawtreeError(f"the rollout faulted; {actors.supervisor.status.last_fault}")


@contextmanager
def _timed(part: str, seconds: dict[str, float]) -> Iterator[None]:
    """Report that a part has passed, and add its time to `seconds`."""
    started = time.monotonic()
    yield
    seconds[part] = round(time.monotonic() - started, 1)
    log.info("Passed: %s (%g s)", part, seconds[part])


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
