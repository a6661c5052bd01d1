"""The one rollout path, in a sandbox or on a device. A rollout ends either scored or faulted."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from clawtree.actors.admission import Admission, Allowance
from clawtree.actors.buffer import Assignment, RolloutBuffer
from clawtree.core.errors import Fault
from clawtree.core.records import Rollout
from clawtree.proxy.admin import ProxyAdmin, Replica

PATIENCE_S = 900
"""For a part that is being replaced."""
MAX_REST_S = 5


class Worker(ABC):
    def __init__(self, proxy: ProxyAdmin) -> None:
        self._proxy = proxy
        self._buffer: RolloutBuffer | None = None

    async def work(self, buffer: RolloutBuffer, allowance: Allowance, name: str) -> None:
        """Keep as many rollouts going as there is room for. It ends only by raising what went wrong."""
        admission, failures, self._buffer = Admission(allowance), 0, buffer

        async def fulfil(assignment: Assignment) -> None:
            nonlocal failures
            await self._wait_for_parts()
            rollout = await self.run(assignment)
            failures = failures + 1 if rollout.fault in ("sandbox", "device", "node") else 0
            await buffer.report(assignment, rollout)
            # A broken node fails fast, and would otherwise take most of the work.
            await asyncio.sleep(min(failures // allowance.slots, MAX_REST_S))
            admission.release(assignment.harness)

        try:
            async with asyncio.TaskGroup() as rollouts:
                while True:
                    await admission.wait_for_room()
                    assignment = await buffer.assign(name)
                    admission.take(assignment.harness)
                    rollouts.create_task(fulfil(assignment))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def check(self) -> None:
        """Return once it and the actors that it uses answer, or have failed to."""
        with suppress(Fault):
            await self._check_parts()

    async def reroute(self, replicas: Sequence[Replica]) -> None:
        self._proxy.reroute(replicas)

    async def run(self, assignment: Assignment) -> Rollout:
        rollout, started = assignment.new_rollout(), time.monotonic()
        try:
            await self._fill(rollout, assignment)
        except Fault as fault:
            rollout.fault, rollout.end, rollout.detail = fault.boundary, "fault", fault.detail
        rollout.wall_s = time.monotonic() - started
        return rollout

    @abstractmethod
    async def _fill(self, rollout: Rollout, assignment: Assignment) -> None:
        """Give it its calls and its score, or raise `Fault`."""

    @abstractmethod
    async def _check_parts(self) -> None:
        """Raises `Fault` while one is out of reach."""

    async def _wait_for_parts(self) -> None:
        """So that rollouts do not use up their retries on an actor that is restarting."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return await self._check_parts()
            except Fault:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(1)
