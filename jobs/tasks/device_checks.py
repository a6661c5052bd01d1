"""Audits and solutions of tasks on devices. They need no model, and use a pool in this process, without Ray.

This is the device rollout kind's `task_tools`, and follows the `TaskTools` protocol.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from clawtree.actors.device.catalogue import open_source
from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.actors.rollout.gui.pools import DevicePools
from clawtree.bench.audit.auditor import Findings, Problem
from clawtree.bench.gui_tasks.apps.audit import Stage, audit
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.one_task import OneTask
from clawtree.bench.tasks.task import Task, TaskSet
from clawtree.core.devices import ENDING_KINDS, Action, Devices, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault, InputError
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Rollout
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.tasks.local_sandboxes import LocalSandboxes
from clawtree.jobs.tasks.task_tools import Audit, Trial

_PROBLEMS: dict[Stage, Problem] = {
    "start": "noop_reward",
    "solution": "solution_fails",
    "reset": "reset_fails",
    "near_miss": "junk_reward",
}
_SCORED_AFTER = {("reset",): "untouched", ("reset", "solve"): "solution", ("reset", "solve", "reset"): "reset"}


class LeasedDevice:
    """A lease as a `Device`. It keeps the first score after each stage of an audit."""

    def __init__(self, pool: Devices, lease: str) -> None:
        self.scores: dict[str, float] = {}
        self.has_solution = True
        self._pool = pool
        self._lease = lease
        self._steps = 0
        self._stages: tuple[str, ...] = ()

    async def reset(self, task: DeviceTask) -> str:
        self._stages += ("reset",)
        return await self._pool.reset(self._lease, task)

    async def observe(self) -> Screen:
        return await self._pool.observe(self._lease)

    async def act(self, action: Action) -> Effect:
        self._steps += 1
        return await self._pool.act(self._lease, self._steps, action)

    async def health(self) -> bool:
        """Return true: the pool checks the device itself, and ends the lease when it fails."""
        return True

    async def score(self, ending: Action | None) -> Outcome | None:
        outcome = await self._pool.score(self._lease, ending)
        if outcome and self._stages in _SCORED_AFTER:
            self.scores.setdefault(_SCORED_AFTER[self._stages], outcome.score)
        return outcome

    async def elements(self) -> Sequence[Element]:
        return await self._pool.elements(self._lease)

    async def solve(self) -> Sequence[Action] | None:
        self._stages += ("solve",)
        actions = await self._pool.solve(self._lease)
        self.has_solution = bool(actions)
        return actions

    async def close(self) -> None:
        await self._pool.release(self._lease)


class LocalDevices:
    """The devices of one back end, leased from a pool in this process."""

    def __init__(self, pool: Devices, kind: str) -> None:
        self._pools = DevicePools({kind: [pool]}, "tasks")

    @asynccontextmanager
    async def device(self, task: DeviceTask) -> AsyncIterator[LeasedDevice]:
        async with self._pools.lease(task.kind) as (pool, lease):
            yield LeasedDevice(pool, lease)

    async def audit(self, task: Task) -> Findings:
        """Audit one task. A failure of the device says nothing about the task, and raises a `Fault`."""
        assert task.device is not None
        if not task.device.resets:
            return Findings({"reset_fails": "it has no reset, so each episode starts where the last one ended"})
        if task.device.judged:
            raise InputError("it has no verifier, and a judge's verdicts on screens are not audited")
        async with self.device(task.device) as device:
            flaw = await audit(device, task.device)
        findings = Findings(scores=device.scores)
        if flaw and flaw.fault:
            raise Fault("device", flaw.detail)
        if not device.has_solution:
            findings.notes.append("only its start was audited, as it has no solution")
        elif flaw:
            findings.problems[_PROBLEMS[flaw.stage]] = flaw.detail
        return findings


@asynccontextmanager
async def local_devices(settings: DeviceSettings, task: Task) -> AsyncIterator[LocalDevices]:
    """Open a pool for the back end that `task` runs on."""
    assert task.device is not None
    await asyncio.to_thread(open_source, task.device.kind, settings)
    pool = DevicePool(settings)
    try:
        yield LocalDevices(pool, task.device.kind)
    finally:
        await pool.close()


@asynccontextmanager
async def auditing(
    tasks: TaskSet, settings: Settings, local: LocalSandboxes, scoring: Scoring, tolerance: float
) -> AsyncIterator[Audit]:
    """Yield the function that audits one task on a device, and tries again after a fault."""
    async with local_devices(settings.devices, tasks[0]) as devices:
        yield lambda task: local.retried(partial(devices.audit, task))


async def try_solution(one: OneTask, settings: Settings, judge_key: str) -> Trial:
    """Run a task's own solution on a device, and score it."""
    task = one.task
    started = time.monotonic()
    assert task.device is not None
    async with local_devices(settings.devices, task) as devices, devices.device(task.device) as device:
        goal = await device.reset(task.device) or task.prompt
        actions = await device.solve()
        if not actions:
            raise InputError(f"{task.id} of {one.description.path} has no solution; leave --solution out")
        outcome = await device.score(actions[-1] if actions[-1].kind in ENDING_KINDS else None)
    rollout = Rollout(id="solution", task=task.id, harness="solution", end="finished", detail="it has no verifier")
    if outcome:
        rollout.score = outcome.score
        rollout.checks = outcome.checks
        rollout.detail = outcome.detail
    rollout.wall_s = time.monotonic() - started
    return Trial(rollout, [Message("user", goal)], workspace=None, steps=[(action, None) for action in actions])
