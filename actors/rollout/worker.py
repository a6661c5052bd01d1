"""The one rollout path, in a sandbox or on a device. A rollout ends either scored or faulted."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.rollout.admission import Admission, ResourceBudget
from clawtree.actors.runtime.telemetry.status import EVERY_S, span, tally
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.scripts import Script
from clawtree.proxy.server.admin import Lease, ProxyAdmin, Replica
from clawtree.proxy.sessions.session import Limits

PATIENCE_S = 900
"""For a part that is being replaced."""
MAX_REST_S = 5


@dataclass
class _Live:
    rollout: Rollout
    lease: Lease | None = None
    turn: int = 0
    """Only the proxy knows it, and is asked for just the oldest rollout's."""

    @property
    def stage(self) -> str:
        if self.rollout.calls:
            return f"scoring after turn {len(self.rollout.calls)}"
        return f"turn {self.turn}" if self.turn else "starting"


class RolloutWorker(ABC):
    def __init__(self, proxy: ProxyAdmin) -> None:
        self._proxy = proxy
        self._buffer: RolloutBuffer | None = None
        self._live: dict[str, _Live] = {}
        """By id, oldest first."""

    def status_line(self) -> str:
        if not (live := list(self._live.values())):
            return "idle"
        harnesses, oldest = Counter(each.rollout.harness for each in live), live[0]
        versions = span(each.rollout.version for each in live)
        return f"policy {versions} | {tally(harnesses)} | oldest: {oldest.rollout.task[-60:]}, {oldest.stage}"

    async def work(self, buffer: RolloutBuffer, allowance: ResourceBudget, name: str) -> None:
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
                rollouts.create_task(self._follow_oldest())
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
        self._live[rollout.id] = _Live(rollout)
        try:
            await self._fill(rollout, assignment)
        except Fault as fault:
            rollout.fault, rollout.end, rollout.detail = fault.boundary, "fault", fault.detail
        except AttemptFailed as failure:
            rollout.score = 0.0
            rollout.end = failure.boundary
            rollout.detail = failure.detail
        finally:
            del self._live[rollout.id]
        rollout.wall_s = time.monotonic() - started
        return rollout

    @abstractmethod
    async def _fill(self, rollout: Rollout, assignment: Assignment) -> None:
        """Give it its calls and its score, or raise `Fault`."""

    @abstractmethod
    async def _check_parts(self) -> None:
        """Raises `Fault` while one is out of reach."""

    async def _open(
        self, rollout: Rollout, seed: int, limits: Limits, script: Script | None = None, directed: bool = False
    ) -> Lease:
        lease = self._live[rollout.id].lease = await self._proxy.open(seed, limits, script, directed)
        return lease

    async def _follow_oldest(self) -> None:
        while True:
            await asyncio.sleep(EVERY_S / 2)
            oldest = next(iter(self._live.values()), None)
            if oldest and oldest.lease and not oldest.rollout.calls:
                with suppress(Fault):
                    oldest.turn = await self._proxy.turn(oldest.lease)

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
