"""The one rollout path: sandbox, harness, capture, verifier. A rollout ends either scored or faulted."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from clawtree.actors.buffer import Assignment, RolloutBuffer
from clawtree.actors.harness.runner import HarnessRunner
from clawtree.actors.settings import RolloutSettings
from clawtree.bench.verifier import require_working_checker, verify
from clawtree.core.errors import Fault
from clawtree.core.messages import Message
from clawtree.core.records import Call, Rollout
from clawtree.core.sandboxing import Environment, Exit, Sandboxes
from clawtree.proxy.admin import ProxyAdmin
from clawtree.proxy.session import Capture, Limits

REMEMBERED_CONTROLS = 10_000


class RolloutRunner:
    def __init__(
        self,
        settings: RolloutSettings,
        limits: Limits,
        sandboxes: Sandboxes,
        harness: HarnessRunner,
        proxy: ProxyAdmin,
    ) -> None:
        self._settings = settings
        self._limits = limits
        self._sandboxes = sandboxes
        self._harness = harness
        self._proxy = proxy
        self._controls: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def work(self, buffer: RolloutBuffer, slots: int) -> None:
        """Keep up to `slots` rollouts going. It ends only by raising what went wrong."""
        free = asyncio.Semaphore(slots)

        async def fulfil(assignment: Assignment) -> None:
            await buffer.report(assignment, await self.run(assignment))
            free.release()

        try:
            async with asyncio.TaskGroup() as rollouts:
                while await free.acquire():
                    rollouts.create_task(fulfil(await buffer.assign()))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def run(self, assignment: Assignment) -> Rollout:
        task, started = assignment.task, time.monotonic()
        rollout = Rollout(
            id=secrets.token_hex(8),
            task=task.id,
            harness=assignment.harness,
            phase=assignment.phase,
            group=assignment.group,
            member=assignment.member,
            version=assignment.version,
        )
        try:
            await self._control(assignment)
            box = await self._sandboxes.create(task.workdir, task.files, task.environment)
            try:
                await self._attempt(rollout, assignment, box)
            finally:
                with suppress(Fault):
                    await self._sandboxes.destroy(box)
        except Fault as fault:
            rollout.fault, rollout.end, rollout.detail = fault.boundary, "fault", fault.detail
        rollout.wall_s = time.monotonic() - started
        return rollout

    async def _control(self, assignment: Assignment) -> None:
        """Try a task's checker once, before any token is spent on it. A failure is not remembered."""
        key = assignment.phase, assignment.task.id
        if key not in self._controls:
            if len(self._controls) >= REMEMBERED_CONTROLS:
                del self._controls[next(iter(self._controls))]
            trial = require_working_checker(self._sandboxes, assignment.task, self._settings.checker_timeout_s)
            self._controls[key] = asyncio.create_task(trial)
        try:
            await self._controls[key]
        except Fault:
            self._controls.pop(key, None)
            raise

    async def _attempt(self, rollout: Rollout, assignment: Assignment, box: str) -> None:
        lease = await self._proxy.open(assignment.seed, self._limits)
        try:
            task = replace(assignment.task, files={}, environment=Environment())
            result = await self._harness.run(assignment.harness, box, task, lease)
        finally:
            capture = await self._proxy.close(lease)
            rollout.calls = capture.calls
        if capture.fault:
            raise Fault(*capture.fault)
        rollout.end = _end_reason(result, capture)
        if result.code:
            rollout.detail = f"the harness exited with {result.code}: {(result.stderr or result.stdout).strip()[-500:]}"
        if not capture.calls:
            cause = "the first prompt does not fit; raise `context`" if capture.refused == "context" else rollout.detail
            raise Fault("harness", f"no token was sampled ({rollout.end}): {cause}")
        if result.limit in ("memory", "processes"):
            rollout.score, rollout.detail = 0.0, f"the agent went past its sandbox's limit on {result.limit}"
            return
        timeout_s = self._settings.checker_timeout_s
        verdict = await verify(self._sandboxes, box, assignment.task, _transcript(capture.calls), timeout_s)
        rollout.score = verdict.score
        if verdict.problem:
            rollout.end, rollout.detail = "checker", verdict.problem


def _end_reason(result: Exit, capture: Capture) -> str:
    if limit := result.limit or capture.refused:
        return limit
    if capture.calls and capture.calls[-1].finish == "length":
        return "length"
    return "exited" if result.code else "finished"


def _transcript(calls: Sequence[Call]) -> list[Message]:
    return [message for call in calls if call.label == "main" for message in call.messages]
