"""The one rollout path: sandbox, harness, capture, verifier. A rollout ends either scored or faulted."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from clawtree.actors.admission import Admission, Allowance
from clawtree.actors.buffer import Assignment, RolloutBuffer
from clawtree.actors.harness.runner import HarnessRunner
from clawtree.actors.settings import RolloutSettings
from clawtree.bench.dynamic.aftermath import task_after
from clawtree.bench.dynamic.director import Director
from clawtree.bench.dynamic.replay import plan_replay
from clawtree.bench.dynamic.respondent import Respondent
from clawtree.bench.dynamic.timeline import Timeline
from clawtree.bench.scoring.changes import collect_changes
from clawtree.bench.scoring.judge_client import USER, JudgeClient
from clawtree.bench.task import Task
from clawtree.bench.verifier import Scoring, Verifier
from clawtree.core.errors import Fault
from clawtree.core.records import Rollout, main_transcript
from clawtree.core.sandboxing import BREAKING_LIMITS, Environment, Exit, Sandboxes
from clawtree.proxy.admin import ProxyAdmin, Replica
from clawtree.proxy.session import Capture, Limits

REMEMBERED_CONTROLS = 10_000
PATIENCE_S = 900
"""For a part that is being replaced."""
MAX_REST_S = 5


class RolloutRunner:
    def __init__(
        self,
        settings: RolloutSettings,
        limits: Limits,
        sandboxes: Sandboxes,
        harness: HarnessRunner,
        proxy: ProxyAdmin,
        scoring: Scoring,
        replay: bool = False,
        anchors: bool = False,
    ) -> None:
        self._settings = settings
        self._limits = limits
        self._replay = replay
        self._anchors = anchors
        self._sandboxes = sandboxes
        self._harness = harness
        self._proxy = proxy
        self._verifier = Verifier(sandboxes, scoring)
        self._user_model = JudgeClient(scoring.settings, scoring.user_key, USER)
        self._controls: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._buffer: RolloutBuffer | None = None

    async def work(self, buffer: RolloutBuffer, allowance: Allowance, name: str) -> None:
        """Keep as many rollouts going as there is room for. It ends only by raising what went wrong."""
        admission, failures, self._buffer = Admission(allowance), 0, buffer

        async def fulfil(assignment: Assignment) -> None:
            nonlocal failures
            await self._wait_for_parts()
            rollout = await self.run(assignment)
            failures = failures + 1 if rollout.fault in ("sandbox", "node") else 0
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
        """Return once it, its harness actor and its sandbox actor answer, or have failed to."""
        with suppress(Fault):
            await self._harness.check()

    async def reroute(self, replicas: Sequence[Replica]) -> None:
        self._proxy.reroute(replicas)

    async def run(self, assignment: Assignment) -> Rollout:
        task, rollout, started = assignment.task, assignment.new_rollout(), time.monotonic()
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

    async def _wait_for_parts(self) -> None:
        """So that rollouts do not use up their retries on an actor that is restarting."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return await self._harness.check()
            except Fault:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(1)

    async def _control(self, assignment: Assignment) -> None:
        """Try a task's checker once, before any token is spent on it. A failure is not remembered."""
        key = assignment.phase, assignment.task.id
        if key not in self._controls:
            if len(self._controls) >= REMEMBERED_CONTROLS:
                del self._controls[next(iter(self._controls))]
            self._controls[key] = asyncio.create_task(self._control_for_all(assignment))
        try:
            await self._controls[key]
        except Fault:
            self._controls.pop(key, None)
            raise

    async def _control_for_all(self, assignment: Assignment) -> None:
        """A group is spread over the workers, and would otherwise cost one try for each of its rollouts."""
        if self._buffer is None:
            await self._verifier.control(assignment.task)
        elif await self._buffer.claim_control(replace(assignment, task=replace(assignment.task, files={}, events=()))):
            await self._verifier.control(assignment.task)
            await self._buffer.pass_control(assignment.ticket)

    async def _attempt(self, rollout: Rollout, assignment: Assignment, box: str) -> None:
        task, timeline = assignment.task, Timeline(self._sandboxes, box, assignment.task)
        replay = await plan_replay(self._sandboxes, task) if self._replay else None
        rollout.events = timeline.fired
        anchored = self._anchors and assignment.phase == "train" and not task.environment.whole_root
        take_anchor = partial(self._sandboxes.digest, box) if anchored else None
        first_anchor, directed = await take_anchor() if take_anchor else "", task.dynamic or anchored
        lease = await self._proxy.open(assignment.seed, self._limits, replay.script if replay else None, directed)
        try:
            light = replace(task, files={}, environment=Environment(), events=(), user=None)
            running = self._harness.run(assignment.harness, box, light, lease, task.dynamic)
            if directed:
                director = Director(timeline, Respondent(task, self._user_model), replay, take_anchor)
                running = director.accompany(running, partial(self._proxy.direct, lease))
            result = await running
        finally:
            capture = await self._proxy.close(lease)
            rollout.calls = capture.calls
        if first := next((call for call in capture.calls if call.label == "main"), None):
            first.anchor = first.anchor or first_anchor
        if capture.fault:
            raise Fault(*capture.fault)
        rollout.end = _end_reason(result, capture)
        if result.code:
            rollout.detail = f"the harness exited with {result.code}: {(result.stderr or result.stdout).strip()[-500:]}"
        if not capture.calls:
            cause = "the first prompt does not fit; raise `context`" if capture.refused == "context" else rollout.detail
            raise Fault("harness", f"no token was sampled ({rollout.end}): {cause}")
        if result.limit in BREAKING_LIMITS:
            rollout.score, rollout.detail = 0.0, f"the agent went past its sandbox's limit on {result.limit}"
            return
        await timeline.settle(capture.turns)
        await self._score(rollout, task_after(task, timeline.fired), box)

    async def _score(self, rollout: Rollout, task: Task, box: str) -> None:
        kept = None
        if self._settings.keep_workspaces:
            kept = await collect_changes(self._sandboxes, box, task, self._settings.workspace_mb << 20)
        verdict = await self._verifier.score(box, task, main_transcript(rollout.calls))
        rollout.score, rollout.checks, rollout.notes = verdict.score, verdict.checks, verdict.notes
        rollout.workspace = kept
        if verdict.problem:
            rollout.end, rollout.detail = "checker", verdict.problem


def _end_reason(result: Exit, capture: Capture) -> str:
    if limit := result.limit or capture.refused:
        return limit
    if capture.calls and capture.calls[-1].finish == "length":
        return "length"
    return "exited" if result.code else "finished"
