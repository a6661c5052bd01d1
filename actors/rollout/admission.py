"""When a rollout worker may take another rollout."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from clawtree.actors.harness.needs import Resources

SPARE_MEMORY = 0.08
"""Of the node's. Ray starts to kill actors when 5% are left."""
LOOK_EVERY_S = 1.0


@dataclass(frozen=True)
class ResourceBudget:
    """A worker's part of its node."""

    slots: int
    budget: Resources
    needs: Mapping[str, Resources]
    """By harness."""


def spare_memory_mb() -> float:
    memory = psutil.virtual_memory()
    return (memory.available - SPARE_MEMORY * memory.total) / 2**20


class Admission:
    """The next rollout's harness is not known in advance, so there must be room for any. One is always admitted."""

    def __init__(self, allowance: ResourceBudget, spare_mb: Callable[[], float] = spare_memory_mb) -> None:
        self._allowance = allowance
        self._spare_mb = spare_mb
        self._held = Counter[str]()
        self._released = asyncio.Event()

    async def wait_for_room(self) -> None:
        while not self.has_room():
            self._released.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), LOOK_EVERY_S)

    def has_room(self) -> bool:
        allowance, count = self._allowance, self._held.total()
        if not 0 < count < allowance.slots:
            return not count
        left = sum((allowance.needs[name] * -held for name, held in self._held.items()), allowance.budget)
        free = Resources(min(left.memory_mb, self._spare_mb()), left.cpus)
        return all(free.room_for(need) > 0 for need in allowance.needs.values())

    def take(self, harness: str) -> None:
        self._held[harness] += 1

    def release(self, harness: str) -> None:
        self._held[harness] -= 1
        self._released.set()
