"""One rollout of a task in a sandbox, from its assignment to its score. The file reads in the order of a rollout:

1. `_check_task`: the checker must work on the untouched task, before any token is spent on it.
2. `_run_agent`: the harness works in a new sandbox, and the proxy records its calls to the model. They are saved
   as they come. After an attempt that was cut off, its calls are replayed first.
3. `_record_ending`: how the agent ended decides whether the rollout is a fault, a score of 0, or worth checking.
4. `_score`: the verifier scores the workspace. The reward-hacking monitor may then score it again.

A task of several steps goes through 2 and 3, and that step's checker, once for each.

Any of these may raise `Fault`, and the rollout is then tried again, or `AttemptFailed`, and it scores 0.
"""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.buffer.checker_checks import MAX_CHECKED_TASKS
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.runner import HarnessRunner
from clawtree.actors.rollout.admission import ResourceBudget, counted_need
from clawtree.actors.rollout.hints import with_script
from clawtree.actors.rollout.monitor import HackingMonitor
from clawtree.actors.rollout.resuming import SavedAttempt, may_replay, saved_attempt
from clawtree.actors.rollout.settings import RolloutSettings
from clawtree.actors.rollout.worker import NODE, RolloutWorker
from clawtree.actors.sandbox.callers import REFUSAL
from clawtree.bench.audit.probes import find_flaw
from clawtree.bench.dynamic.after_events import task_after
from clawtree.bench.dynamic.replay import plan_replay
from clawtree.bench.dynamic.simulated_user import UserSimulator
from clawtree.bench.dynamic.timeline import Timeline
from clawtree.bench.dynamic.turn_hook import TurnHook
from clawtree.bench.scoring.changes import collect_changes
from clawtree.bench.scoring.judge.client import USER, JudgeClient
from clawtree.bench.scoring.steps import work_through
from clawtree.bench.scoring.verifier import Scoring, Verifier
from clawtree.bench.scoring.workspace import start_sandbox
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import AttemptFailed, Fault, module_advice
from clawtree.core.records.messages import Message
from clawtree.core.records.rollout import Call, Rollout
from clawtree.core.records.transcript import main_transcript
from clawtree.core.sandboxing import BREAKING_LIMITS, Environment, Exit, Sandboxes
from clawtree.core.seeds import derive_seed
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import Capture, Limits

FETCH_AHEAD_EVERY_S = 2
LEAST_FETCHED_AHEAD = 4

log = logging.getLogger(__name__)


class SandboxRolloutWorker(RolloutWorker):
    """The rollout worker for tasks that a harness works on in a sandbox."""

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
        network: bool | None = False,
    ) -> None:
        """`replay` puts the task's solution in the model's place.

        `anchors` has each turn of a training rollout record a digest of the workspace, as GiGPO's anchor state.
        `network` is `sandbox.network`.
        """
        super().__init__(proxy)
        self._settings = settings
        self._limits = limits
        self._replay = replay
        self._anchors = anchors
        self._network = network
        self._sandboxes = sandboxes
        self._harness = harness
        self._verifier = Verifier(sandboxes, scoring)
        self.monitor = HackingMonitor(settings, sandboxes, self._verifier)
        self._user_model = JudgeClient(scoring.settings, scoring.user_key, USER)
        self._task_checks: LRUCache[tuple[str, str], asyncio.Task[bool]] = LRUCache(MAX_CHECKED_TASKS)
        """The finished or running check of each task, by phase and task id."""

    async def _check_actors(self) -> None:
        await self._harness.check()

    async def _fetch_ahead(self, buffer: RolloutBuffer, budget: ResourceBudget) -> None:
        while True:
            with suppress(Fault):
                for environment in await buffer.to_fetch(NODE, max(LEAST_FETCHED_AHEAD, budget.slots // 4)):
                    await self._sandboxes.prefetch(environment)
            await asyncio.sleep(FETCH_AHEAD_EVERY_S)

    def _stated_need(self, assignment: Assignment) -> Resources:
        return counted_need(assignment.task, self._settings)

    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        task = assignment.task
        if not await self._check_task(assignment):
            log.debug("Rollout %s is given up, since its task %s is set aside", rollout.id, task.id)
            return
        if task.environment.whole_root:
            mounts = await self._harness.mounts(assignment.harness)
            task = replace(task, environment=replace(task.environment, mounts=mounts))
        sandbox_id = await start_sandbox(self._sandboxes, task)
        log.debug("Rollout %s has the sandbox %s", rollout.id, sandbox_id)
        try:
            async with self._saving(rollout, assignment) as saved:
                await self._attempt(rollout, assignment, sandbox_id, saved)
        finally:
            if not self.monitor.keeps(sandbox_id):
                with suppress(Fault):
                    await self._sandboxes.destroy(sandbox_id)

    def _saving(self, rollout: Rollout, assignment: Assignment) -> AbstractAsyncContextManager[SavedAttempt | None]:
        """Return the context in which an attempt's calls are saved, if a later attempt may replay them."""
        if self.saver and not self._replay and may_replay(assignment.task, self._settings, self._network):
            return saved_attempt(self.saver, self._proxy, assignment, rollout)
        return nullcontext()

    async def _attempt(
        self, rollout: Rollout, assignment: Assignment, sandbox_id: str, saved: SavedAttempt | None
    ) -> None:
        """Run the agent in its sandbox, and score what it left."""
        task = assignment.task
        if task.steps:
            work = partial(self._work_on_step, rollout, assignment, sandbox_id, saved)
            await self._score(rollout, await work_through(self._sandboxes, sandbox_id, task, work), sandbox_id)
            return
        timeline = Timeline(self._sandboxes, sandbox_id, task)
        result, capture = await self._run_agent(rollout, assignment, sandbox_id, timeline, saved)
        _record_ending(rollout, task, result, capture)
        await timeline.settle(capture.turns)  # An agent that ends early escapes none of a dynamic task's events.
        await self._score(rollout, task_after(task, timeline.fired), sandbox_id)

    async def _work_on_step(
        self, rollout: Rollout, assignment: Assignment, sandbox_id: str, saved: SavedAttempt | None, step: Task
    ) -> list[Message]:
        """Run the agent on one step, with new limits and in a new conversation, and return that."""
        own = replace(assignment, task=step, seed=derive_seed(assignment.seed, len(rollout.calls)))
        timeline = Timeline(self._sandboxes, sandbox_id, step)
        result, capture = await self._run_agent(rollout, own, sandbox_id, timeline, saved)
        _record_ending(rollout, step, result, capture)
        return main_transcript(capture.calls)

    async def _check_task(self, assignment: Assignment) -> bool:
        """Return whether to go on with a task. Its rollouts share one check, and a fault is not remembered."""
        key = (assignment.phase, assignment.task.id)
        if key not in self._task_checks:
            self._task_checks[key] = asyncio.create_task(self._check_task_for_all_workers(assignment))
        try:
            return await self._task_checks[key]
        except Fault:
            self._task_checks.pop(key, None)
            raise

    async def _check_task_for_all_workers(self, assignment: Assignment) -> bool:
        """Run the checker on the untouched task and probe it for reward hacking, as far as the buffer asks.

        A group is spread over the workers, so the buffer picks one of them, and the others wait for its result.
        """
        task = assignment.task
        if self._buffer is None:
            await self._verifier.control(task)
            return True
        without_files = replace(assignment, task=replace(task, files={}, events=()))
        duty = await self._buffer.claim_checker_check(without_files)
        log.debug("This worker's part in checking the task %s: %s", task.id, duty)
        if duty == "none":
            return True
        if duty == "skip":
            return False
        await self._verifier.control(task)
        flaw = None
        if duty == "probe":
            flaw = await find_flaw(self._sandboxes, self._verifier, task)
            await self._buffer.report_probes(task.id, flaw)
        await self._buffer.pass_checker_check(assignment.ticket)
        return flaw is None

    async def _run_agent(
        self, rollout: Rollout, assignment: Assignment, sandbox_id: str, timeline: Timeline, saved: SavedAttempt | None
    ) -> tuple[Exit, Capture]:
        """Run the harness in a proxy session of its own. Return how it exited, and what the proxy recorded."""
        task = assignment.task
        replay = None
        script = None
        if self._replay:
            replay = await plan_replay(self._sandboxes, task)
            script = replay.script
        rollout.events = timeline.fired

        take_digest = None if task.environment.whole_root else partial(self._sandboxes.digest, sandbox_id)
        take_anchor = take_digest if self._anchors and assignment.phase == "train" else None
        first_anchor = await take_anchor() if take_anchor else ""

        # The proxy then pauses after each turn, so that events fire and anchors are taken between two turns.
        has_turn_hook = task.dynamic or take_anchor is not None
        hint = await with_script(assignment.hint, self._sandboxes, task)
        lease = await self._open_session(
            rollout, assignment.seed, self._limits, script, has_turn_hook, hint, saves=saved is not None
        )

        async def run_harness() -> Exit:
            # The sandbox has the task's files already, so they need not travel to the harness's actor.
            root = Environment(whole_root=task.environment.whole_root)
            without_files = replace(task, files={}, environment=root, checker=None, events=(), user=None)
            running = self._harness.run(assignment.harness, sandbox_id, without_files, lease, restartable=task.dynamic)
            if has_turn_hook:
                turn_hook = TurnHook(timeline, UserSimulator(task, self._user_model), replay, take_anchor)
                running = turn_hook.run_alongside(running, partial(self._proxy.answer_turn_end, lease))
            return await running

        try:
            result = await (saved.run(lease, run_harness, take_digest) if saved else run_harness())
        finally:
            capture = await (saved.close(lease) if saved else self._proxy.close(lease))
            rollout.calls = [*rollout.calls, *_shifted(capture.calls, len(rollout.calls))]
            rollout.images |= capture.images
            rollout.last_messages = capture.last_messages

        first_call = next((call for call in capture.calls if call.label == "main"), None)
        if first_call and not first_call.anchor:
            first_call.anchor = first_anchor
        return result, capture

    async def _score(self, rollout: Rollout, task: Task, sandbox_id: str) -> None:
        """Give the rollout its verdict. A kept workspace is read first, since the checker may change it."""
        workspace = None
        if self._settings.keep_workspaces:
            workspace = await collect_changes(self._sandboxes, sandbox_id, task, self._settings.workspace_mb << 20)
        verdict = await self._verifier.score(sandbox_id, task, main_transcript(rollout.calls))
        rollout.score = verdict.score
        rollout.checks = verdict.checks
        rollout.notes = verdict.notes
        rollout.checker_output = verdict.output
        rollout.changes = verdict.changes
        rollout.workspace = workspace
        if verdict.problem:
            rollout.end = "checker"
            rollout.detail = verdict.problem
        self.monitor.consider(self._buffer, rollout, task, sandbox_id, verdict)


def _shifted(calls: list[Call], earlier: int) -> list[Call]:
    """Make a session's calls refer to each other by their places after `earlier` other calls, and return them."""
    for call in calls if earlier else ():
        if call.parent is not None:
            call.parent += earlier
        if call.request and call.request.base is not None:
            call.request = replace(call.request, base=call.request.base + earlier)
    return calls


def _record_ending(rollout: Rollout, task: Task, result: Exit, capture: Capture) -> None:
    """Set the rollout's `end` and `detail`, and raise if it is a fault or has failed already.

    A harness's exit code is no outcome: the work of one that crashed is still scored. So is that of one that
    was killed for memory in a live container, as in Harbor.
    """
    if capture.fault:
        raise Fault(*capture.fault)
    if capture.failure:
        raise AttemptFailed(*capture.failure)
    rollout.end = _end_reason(result, capture)
    log.debug("The agent of rollout %s ended (%s) after %d calls", rollout.id, rollout.end, len(capture.calls))
    if result.code:
        last_output = (result.stderr or result.stdout).strip()[-500:] + module_advice(result.stderr)
        rollout.detail = f"the harness exited with {result.code}: {last_output}"
    if result.refused_caller:
        rollout.detail = f"a call was refused: {REFUSAL}. {rollout.detail}".strip()
    if not rollout.calls:  # After a first step, the agent itself may have broken its harness.
        cause = "the first prompt does not fit; raise `context`" if capture.refused == "context" else rollout.detail
        raise Fault("harness", f"no token was sampled ({rollout.end}): {cause}")
    if result.refused_caller and rollout.end == "exited":
        raise AttemptFailed("harness", rollout.detail)
    if result.limit in BREAKING_LIMITS and (result.limit == "disk" or not task.environment.whole_root):
        raise AttemptFailed(result.limit, f"the agent went past its sandbox's limit on {result.limit}")


def _end_reason(result: Exit, capture: Capture) -> str:
    """Return the limit that ended the agent, if the sandbox or the proxy names one, and otherwise how it stopped."""
    if limit := result.limit or capture.refused:
        return limit
    if capture.calls and capture.calls[-1].finish == "length":
        return "length"
    return "exited" if result.code else "finished"
