"""A rollout of a task in a sandbox: harness, capture, verifier."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.checker_checks import REMEMBERED
from clawtree.actors.harness.runner import HarnessRunner
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.actors.sandbox.callers import REFUSAL
from clawtree.bench.audit.probes import find_flaw
from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.dynamic.replay import plan_replay
from clawtree.bench.dynamic.simulated_user import UserSimulator
from clawtree.bench.dynamic.timeline import Timeline
from clawtree.bench.dynamic.turn_hook import TurnHook
from clawtree.bench.scoring.changes import collect_changes
from clawtree.bench.scoring.judge.client import USER, JudgeClient
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import BREAKING_LIMITS, Environment, Exit, Sandboxes
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import Capture, Limits


class SandboxRolloutWorker(RolloutWorker):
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
        super().__init__(proxy)
        self._settings = settings
        self._limits = limits
        self._replay = replay
        self._anchors = anchors
        self._sandboxes = sandboxes
        self._harness = harness
        self._verifier = Verifier(sandboxes, scoring)
        self._user_model = JudgeClient(scoring.settings, scoring.user_key, USER)
        self._controls: dict[tuple[str, str], asyncio.Task[bool]] = {}

    async def _check_parts(self) -> None:
        await self._harness.check()

    async def _fill(self, rollout: Rollout, assignment: Assignment) -> None:
        task = assignment.task
        if not await self._control(assignment):
            return
        box = await self._sandboxes.create(task.workdir, task.files, task.environment)
        try:
            await self._attempt(rollout, assignment, box)
        finally:
            with suppress(Fault):
                await self._sandboxes.destroy(box)

    async def _control(self, assignment: Assignment) -> bool:
        """Try a task once, before any token is spent on it, and return whether to go on. A fault is not remembered."""
        key = assignment.phase, assignment.task.id
        if key not in self._controls:
            if len(self._controls) >= REMEMBERED:
                del self._controls[next(iter(self._controls))]
            self._controls[key] = asyncio.create_task(self._control_for_all(assignment))
        try:
            return await self._controls[key]
        except Fault:
            self._controls.pop(key, None)
            raise

    async def _control_for_all(self, assignment: Assignment) -> bool:
        """A group is spread over the workers, and would otherwise cost one try for each of its rollouts."""
        task = assignment.task
        if self._buffer is None:
            await self._verifier.control(task)
            return True
        role = await self._buffer.claim_checker_check(replace(assignment, task=replace(task, files={}, events=())))
        if role in ("none", "skip"):
            return role == "none"
        await self._verifier.control(task)
        flaw = None
        if role == "probe":
            flaw = await find_flaw(self._sandboxes, self._verifier, task)
            await self._buffer.report_probes(task.id, flaw)
        await self._buffer.pass_control(assignment.ticket)
        return flaw is None

    async def _attempt(self, rollout: Rollout, assignment: Assignment, box: str) -> None:
        task, timeline = assignment.task, Timeline(self._sandboxes, box, assignment.task)
        replay = await plan_replay(self._sandboxes, task) if self._replay else None
        rollout.events = timeline.fired
        anchored = self._anchors and assignment.phase == "train" and not task.environment.whole_root
        take_anchor = partial(self._sandboxes.digest, box) if anchored else None
        first_anchor, directed = await take_anchor() if take_anchor else "", task.dynamic or anchored
        lease = await self._open(rollout, assignment.seed, self._limits, replay.script if replay else None, directed)
        try:
            light = replace(task, files={}, environment=Environment(), events=(), user=None)
            running = self._harness.run(assignment.harness, box, light, lease, task.dynamic)
            if directed:
                director = TurnHook(timeline, UserSimulator(task, self._user_model), replay, take_anchor)
                running = director.accompany(running, partial(self._proxy.direct, lease))
            result = await running
        finally:
            capture = await self._proxy.close(lease)
            rollout.calls, rollout.images = capture.calls, capture.images
        if first := next((call for call in capture.calls if call.label == "main"), None):
            first.anchor = first.anchor or first_anchor
        if capture.fault:
            raise Fault(*capture.fault)
        if capture.failure:
            raise AttemptFailed(*capture.failure)
        rollout.end = _end_reason(result, capture)
        if result.code:
            rollout.detail = f"the harness exited with {result.code}: {(result.stderr or result.stdout).strip()[-500:]}"
        if result.refused_caller:
            rollout.detail = f"a call was refused: {REFUSAL}. {rollout.detail}".strip()
        if not capture.calls:
            cause = "the first prompt does not fit; raise `context`" if capture.refused == "context" else rollout.detail
            raise Fault("harness", f"no token was sampled ({rollout.end}): {cause}")
        if result.refused_caller and rollout.end == "exited":
            raise AttemptFailed("harness", rollout.detail)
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
