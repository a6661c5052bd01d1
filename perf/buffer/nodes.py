"""The rollout workers of a large cluster, with recorded rollouts in place of agents."""

import asyncio
import itertools
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.resuming.call_files import Header
from clawtree.actors.harness.needs import Resources
from clawtree.actors.rollout import saving
from clawtree.actors.rollout.admission import ResourceBudget
from clawtree.actors.rollout.sandbox_rollout import FETCH_AHEAD_EVERY_S
from clawtree.actors.rollout.saving import AttemptFile
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.storage.packing import pack
from clawtree.proxy.server.admin import ProxyAddress, ProxyAdmin
from clawtree.proxy.sessions.saved_calls import PackedCall
from perf.buffer.recordings import MEDIAN_TURNS, record_calls

HARNESS = "shell"
FULL_RATE = 200
RECORDINGS = 16
STRIDE = 50
"""How many rollouts end between two turns of one. So the turns are spread over the 1,000 that will end next."""


@dataclass
class _Agent:
    """A running rollout: the file of its calls so far, and the event of its end."""

    file: AttemptFile
    turns: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Nodes:
    """The host of all rollout workers. Once `in_flight` rollouts have begun, they end at a steady pace.

    At a `fraction` of the full pace, the workers also poll at that fraction of theirs.
    """

    def __init__(self, count: int, in_flight: int, fraction: float) -> None:
        saving.EVERY_S /= fraction
        self.fraction = fraction
        self._count = count
        self._in_flight = in_flight
        recordings = [record_calls(seed) for seed in range(RECORDINGS)]
        self._recordings = itertools.cycle(recordings)
        self._turns = [PackedCall(pack(call), 0, 0) for call in recordings[0]]
        self._agents: deque[_Agent] = deque()

    async def run(self, buffer: RolloutBuffer) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(self._count):
                slots = len(range(number, self._in_flight, self._count))
                budget = ResourceBudget(slots, Resources(slots + 1, slots + 1), {HARNESS: Resources(1, 1)})
                tasks.create_task(_Worker(self, f"node-{number}").work(buffer, budget, str(number)))
            await self._keep_pace()

    async def play(self, file: AttemptFile) -> list[Call]:
        """Wait for a rollout's turn to end, and return its calls."""
        agent = _Agent(file)
        self._agents.append(agent)
        await agent.ended.wait()
        return next(self._recordings)

    async def _keep_pace(self) -> None:
        """End one rollout at a time. Each time, as many others as a rollout has turns make a call, which is saved."""
        while len(self._agents) < self._in_flight:
            await asyncio.sleep(0.1)
        began = time.monotonic()
        for ended in itertools.count():
            await asyncio.sleep(began + ended / (FULL_RATE * self.fraction) - time.monotonic())
            while not self._agents:
                await asyncio.sleep(0.1)
            self._agents.popleft().ended.set()
            for agent in itertools.islice(self._agents, STRIDE, STRIDE * (MEDIAN_TURNS + 1), STRIDE):
                agent.file.add(agent.turns, [self._turns[min(agent.turns, len(self._turns) - 1)]])
                agent.turns += 1


class _Worker(RolloutWorker):
    """A worker that asks the buffer what a sandbox's worker does, and runs no sandbox."""

    def __init__(self, nodes: Nodes, node: str) -> None:
        super().__init__(ProxyAdmin(ProxyAddress([], "", "")))
        self._nodes = nodes
        self._node = node

    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        assert self._buffer is not None
        assert self.saver is not None
        task = assignment.task
        duty = await self._buffer.claim_checker_check(replace(assignment, task=replace(task, files={}, events=())))
        if duty == "probe":
            await self._buffer.report_probes(task.id, None)
        if duty != "none":
            await self._buffer.pass_checker_check(assignment.ticket)
        file = AttemptFile(assignment.ticket, Header(assignment.slot), [])
        self.saver.files.add(file)
        rollout.calls = await self._nodes.play(file)
        await self.saver.finish(file, is_cut=False)
        rollout.score = assignment.member % 2
        rollout.end = "finished"

    async def _check_actors(self) -> None:
        """Do nothing: it has none."""

    async def _fetch_ahead(self, buffer: RolloutBuffer, budget: ResourceBudget) -> None:
        while True:
            with suppress(Fault):
                await buffer.to_fetch(self._node, budget.slots // 4)
            await asyncio.sleep(FETCH_AHEAD_EVERY_S / self._nodes.fraction)
