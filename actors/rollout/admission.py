"""Admission control: when a rollout worker may take another rollout."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from clawtree.actors.harness.needs import Resources, mean_need
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.bench.tasks.task import Task, TaskSet, environments_of
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import Environment

SPARE_MEMORY = 0.08
"""The share of the node's memory that is kept free. Ray starts to kill actors when 5% are left."""
POLL_EVERY_S = 1.0
NOTHING = Resources(0, 0)
SAMPLED_TASKS = 32


@dataclass(frozen=True)
class ResourceBudget:
    """A worker's part of its node."""

    slots: int
    budget: Resources
    needs: Mapping[str, Resources]
    """What one rollout takes, by harness."""


def spare_memory_mb() -> float:
    """Return the node's free memory, less the share that is kept free."""
    memory = psutil.virtual_memory()
    return (memory.available - SPARE_MEMORY * memory.total) / 2**20


def stated_need(task: Task) -> Resources:
    """Return the memory and cores that a task states for its containers.

    A checker's own sandbox lives beside the agent's, which is then idle. So their memory adds up, and not their cores.
    """
    own, *of_checkers = map(_stated_by, environments_of(task))
    memory_mb = own.memory_mb + max((need.memory_mb for need in of_checkers), default=0)
    return Resources(memory_mb, max(need.cpus for need in [own, *of_checkers]))


def counted_need(task: Task, settings: RolloutSettings) -> Resources:
    """Return a task's stated need, less the figures that the user has set for a whole rollout."""
    stated = stated_need(task)
    return Resources(0 if settings.memory_mb else stated.memory_mb, 0 if settings.cpus else stated.cpus)


def mean_counted_need(tasks: TaskSet, settings: RolloutSettings) -> Resources:
    """Estimate the mean of `counted_need` from a sample. Only tasks with a live container state a need."""
    if "live" not in tasks.needs:
        return NOTHING
    needs = []
    for index in random.Random(0).sample(range(len(tasks)), min(len(tasks), SAMPLED_TASKS)):
        with suppress(InputError):  # The run reports such a task when it comes to it.
            needs.append(counted_need(tasks[index], settings))
    return mean_need(needs, [1] * len(needs)) if needs else NOTHING


def _stated_by(environment: Environment) -> Resources:
    containers = [environment, *environment.services.values()]
    return sum((Resources(each.memory_mb or 0, each.cpus or 0) for each in containers), NOTHING)


class Admission:
    """The count of one worker's running rollouts against its budget.

    The next rollout's harness is not known in advance, so there must be room for any. A task that states its own need
    then waits until there is room for that too, and no later one passes it. An idle worker always has room.
    """

    def __init__(self, budget: ResourceBudget, spare_mb: Callable[[], float] = spare_memory_mb) -> None:
        self._budget = budget
        self._spare_mb = spare_mb
        self._held = Counter[str]()
        """The number of running rollouts, by harness."""
        self._stated = NOTHING
        """What their tasks need beyond their harnesses."""
        self._released = asyncio.Event()

    async def wait_for_room(self, stated: Resources = NOTHING) -> None:
        while not self.has_room(stated):
            self._released.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_EVERY_S):  # `wait_for` can lose a cancellation that meets a release.
                    await self._released.wait()

    def has_room(self, stated: Resources = NOTHING) -> bool:
        running = self._held.total()
        if running == 0:
            return True
        if running >= self._budget.slots:
            return False
        needs = self._budget.needs
        left = self._budget.budget + self._stated * -1
        for harness, count in self._held.items():
            left += needs[harness] * -count
        free = Resources(min(left.memory_mb, self._spare_mb()), left.cpus)
        return all(free.room_for(need + stated) > 0 for need in needs.values())

    def take(self, harness: str, stated: Resources = NOTHING) -> None:
        self._held[harness] += 1
        self._stated += stated

    def release(self, harness: str, stated: Resources = NOTHING) -> None:
        self._held[harness] -= 1
        self._stated += stated * -1
        self._released.set()
