"""Going on from the disk, with new actors, when one is lost whose state no other holds: a learner or the buffer."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from clawtree.core.errors import InputError
from clawtree.jobs.launch.run_actors import RunActors, start_run_actors
from clawtree.jobs.plan.plan import Plan
from clawtree.jobs.reporting.terminal import heartbeat

S = TypeVar("S")
T = TypeVar("T")
MAX_RESTARTS = 3
"""The most restarts with no progress between."""

log = logging.getLogger(__name__)


def run_with_restarts(
    plan: Plan, begin: Callable[[], S], work: Callable[[RunActors, S], T], progress: Callable[[RunActors], int]
) -> T:
    """Return `work(actors, begin())`, and call both again whenever an actor's death ends the work.

    `begin` reads from the disk where the run stands, the first time before Ray starts. `progress` measures what is
    safely on disk, such as the last checkpoint's step.
    """

    def read_disk() -> S:
        with heartbeat(lambda: "reading the run folder"):
            return begin()

    state = read_disk()
    losses: Counter[int] = Counter()
    with start_run_actors(plan) as actors:
        while True:
            try:
                result = work(actors, state)
                break
            except InputError:
                raise
            except Exception as error:
                if actors.supervisor.stop.requested:
                    raise
                death = actors.supervisor.death_behind(error)
                if not death:
                    raise
                reached = progress(actors)
                losses[reached] += 1
                log.debug("Loss %d of an actor at progress %d", losses[reached], reached, exc_info=True)
                if losses[reached] > MAX_RESTARTS:
                    raise RuntimeError(f"actors keep dying; the same command resumes the run. {death}") from error
            log.warning("An actor was lost, so the run goes on from the disk with new ones. %s", death)
            actors.shutdown()
            state = read_disk()
        actors.finish()
        return result
