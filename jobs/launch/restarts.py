"""Going on from the disk, with new actors, when one is lost whose state no other holds: a learner or the buffer."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from clawtree.core.errors import InputError
from clawtree.jobs.launch.run_actors import Fleet, start_fleet
from clawtree.jobs.plan.plan import Plan

S = TypeVar("S")
T = TypeVar("T")
MAX_RESTARTS = 3
"""With no progress between."""

log = logging.getLogger(__name__)


def run_with_restarts(
    plan: Plan, begin: Callable[[], S], work: Callable[[Fleet, S], T], progress: Callable[[Fleet], int]
) -> T:
    """`begin` reads where the run stands, the first time before Ray starts. `progress` is of what is on disk."""
    start, losses = begin(), Counter[int]()
    with start_fleet(plan) as fleet:
        while True:
            try:
                return work(fleet, start)
            except InputError:
                raise
            except Exception as error:
                if fleet.monitor.stop.requested or not (death := fleet.monitor.death_behind(error)):
                    raise
                losses[reached := progress(fleet)] += 1
                if losses[reached] > MAX_RESTARTS:
                    raise RuntimeError(f"actors keep dying; the same command resumes the run. {death}") from error
            log.warning("An actor was lost, so the run goes on from the disk with new ones. %s", death)
            fleet.dismiss()
            start = begin()
