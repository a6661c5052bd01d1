"""The base class of rollout workers, in a sandbox or on a device. A rollout ends either scored or faulted."""

import asyncio
import logging
import socket
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.writers import hand_in
from clawtree.actors.harness.needs import Resources
from clawtree.actors.rollout.admission import NOTHING, Admission, ResourceBudget
from clawtree.actors.rollout.saving import CallSaver
from clawtree.actors.runtime.channel_calls import over_channel
from clawtree.actors.runtime.telemetry.status import EVERY_S, span, tally
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.hint import Hint
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.script import Script
from clawtree.proxy.server.admin import Lease, ProxyAdmin, Replica
from clawtree.proxy.sessions.session import Limits

PATIENCE_S = 900
"""How long a worker waits for an actor or a proxy replica that is being replaced."""
MAX_BACKOFF_S = 5
NODE = socket.gethostname()
"""The name under which the buffer knows this node's image cache."""
_NODE_FAULTS = ("sandbox", "device", "node")

log = logging.getLogger(__name__)


@dataclass
class _RunningRollout:
    """A rollout in flight, with what the dashboard shows of its progress."""

    rollout: Rollout
    temperature: float | None = None
    lease: Lease | None = None
    turn: int = 0
    """The agent's current turn. Only the proxy knows it, and is asked only for the oldest rollout's."""

    @property
    def stage(self) -> str:
        if self.rollout.calls:
            return f"scoring after turn {len(self.rollout.calls)}"
        return f"turn {self.turn}" if self.turn else "starting"


class RolloutWorker(ABC):
    """A worker that takes assignments from the buffer, runs many rollouts at once, and reports each.

    A subclass says how one rollout is run and scored. This class turns what that raises into the rollout's outcome.
    """

    def __init__(self, proxy: ProxyAdmin) -> None:
        self._proxy = proxy
        self._buffer: RolloutBuffer | None = None
        self.saver: CallSaver | None = None
        """What saves the calls of running rollouts. Without it, none goes on after a cut."""
        self._running: dict[str, _RunningRollout] = {}
        """The rollouts in flight by id, oldest first."""

    def status_line(self) -> str:
        running = list(self._running.values())
        if not running:
            return "idle"
        oldest = running[0]
        harnesses = Counter(each.rollout.harness for each in running)
        versions = span(each.rollout.version for each in running)
        return f"policy {versions} | {tally(harnesses)} | oldest: {oldest.rollout.task[-60:]}, {oldest.stage}"

    async def work(self, buffer: RolloutBuffer, budget: ResourceBudget, name: str) -> None:
        """Keep as many rollouts going as there is room for. It ends only by raising what went wrong."""
        writer = await buffer.next_writer()
        writer = over_channel(writer, "buffer")
        buffer = over_channel(buffer, "buffer")
        self._buffer = buffer
        self.saver = CallSaver(self._proxy, writer or buffer)
        admission = Admission(budget)
        node_faults_in_a_row = 0
        log.debug("The worker %s starts, with %s", name, budget)

        async def run_and_report(assignment: Assignment, stated: Resources) -> None:
            nonlocal node_faults_in_a_row
            await self._wait_for_actors()
            rollout = await self.run(assignment)
            if rollout.fault in _NODE_FAULTS:
                node_faults_in_a_row += 1
            else:
                node_faults_in_a_row = 0
            await hand_in(rollout, assignment.ticket, buffer, writer)
            # A broken node fails fast, and would otherwise take most of the work.
            await asyncio.sleep(min(node_faults_in_a_row // budget.slots, MAX_BACKOFF_S))
            admission.release(assignment.harness, stated)

        try:
            async with asyncio.TaskGroup() as rollouts:
                rollouts.create_task(self._poll_oldest_turn())
                rollouts.create_task(self.saver.run())
                rollouts.create_task(self._fetch_ahead(buffer, budget))
                while True:
                    await admission.wait_for_room()
                    assignment = await buffer.assign(name, NODE)
                    stated = self._stated_need(assignment)
                    if stated != NOTHING:
                        await admission.wait_for_room(stated)
                    admission.take(assignment.harness, stated)
                    rollouts.create_task(run_and_report(assignment, stated))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def check(self) -> None:
        """Return once this worker and the actors that it uses answer, or have failed to."""
        with suppress(Fault):
            await self._check_actors()

    async def reroute(self, replicas: Sequence[Replica]) -> None:
        """Send new rollouts to these proxy replicas."""
        self._proxy.reroute(replicas)

    async def run(self, assignment: Assignment) -> Rollout:
        """Run one rollout, and return it with its score or its fault."""
        rollout = assignment.new_rollout()
        started = time.monotonic()
        log.debug("Rollout %s starts: task %s, harness %s", rollout.id, rollout.task, rollout.harness)
        self._running[rollout.id] = _RunningRollout(rollout, assignment.temperature)
        try:
            await self._roll_out(rollout, assignment)
        except Fault as fault:
            rollout.fault = fault.boundary
            rollout.end = "fault"
            rollout.detail = fault.detail
        except AttemptFailed as failure:
            rollout.score = 0.0
            rollout.end = failure.boundary
            rollout.detail = failure.detail
        finally:
            del self._running[rollout.id]
        rollout.wall_s = time.monotonic() - started
        log.debug("Rollout %s ended (%s): score %s, fault %s", rollout.id, rollout.end, rollout.score, rollout.fault)
        return rollout

    @abstractmethod
    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        """Give the rollout its calls and its score, or raise `Fault` or `AttemptFailed`."""

    @abstractmethod
    async def _check_actors(self) -> None:
        """Raise `Fault` while an actor that rollouts need is out of reach."""

    async def _fetch_ahead(self, buffer: RolloutBuffer, budget: ResourceBudget) -> None:  # noqa: B027
        """Keep fetching what the coming tasks need, if this kind of worker fetches anything."""

    def _stated_need(self, assignment: Assignment) -> Resources:
        """Return what an assignment's task needs of the node, beyond its harness."""
        return NOTHING

    async def _open_session(
        self,
        rollout: Rollout,
        seed: int,
        limits: Limits,
        script: Script | None = None,
        turn_hook: bool = False,
        hint: Hint | None = None,
        saves: bool = False,
    ) -> Lease:
        """Open the rollout's session on a proxy replica. With `turn_hook`, the proxy pauses after each turn."""
        limits = replace(limits, temperature=self._running[rollout.id].temperature)
        lease = await self._proxy.open(seed, limits, script, turn_hook, hint, saves)
        self._running[rollout.id].lease = lease
        return lease

    async def _poll_oldest_turn(self) -> None:
        while True:
            await asyncio.sleep(EVERY_S / 2)
            oldest = next(iter(self._running.values()), None)
            if oldest and oldest.lease and not oldest.rollout.calls:
                with suppress(Fault):
                    oldest.turn = await self._proxy.turn(oldest.lease)

    async def _wait_for_actors(self) -> None:
        """Wait for an actor that is restarting, so that rollouts do not use up their retries on it."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return await self._check_actors()
            except Fault as fault:
                log.debug("Waiting for an actor: %s", fault)
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(1)
