"""Going on from the disk, with new actors, when one is lost whose state no other holds: a learner or the buffer."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from clawtree.core.errors import InputError
from clawtree.jobs.launch.run_actors import RunActors, start_run_actors
from clawtree.jobs.plan.plan import Plan

S = TypeVar("S")
T = TypeVar("T")
MAX_RESTARTS = 3
"""With no progress between."""

log = logging.getLogger(__name__)


def run_with_restarts(
    plan: Plan, begin: Callable[[], S], work: Callable[[RunActors, S], T], progress: Callable[[RunActors], int]
) -> T:
    """`begin` reads where the run stands, the first time before Ray starts. `progress` is of what is on disk."""
    start, losses = begin(), Counter[int]()
    with start_run_actors(plan) as run_actors:
        while True:
            try:
                return work(run_actors, start)
            except InputError:
                raise
            except Exception as error:
                if run_actors.supervisor.stop.requested or not (death := run_actors.supervisor.death_behind(error)):
                    raise
                losses[reached := progress(run_actors)] += 1
                if losses[reached] > MAX_RESTARTS:
                    raise RuntimeError(f"actors keep dying; the same command resumes the run. {death}") from error
            log.warning("An actor was lost, so the run goes on from the disk with new ones. %s", death)
            run_actors.shutdown()
            start = begin()
