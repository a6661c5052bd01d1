"""A rollout of a task on a device: lease, reset, episode, capture, score."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import aiohttp

from clawtree.actors.buffer.assignment import Assignment
from clawtree.actors.rollout.gui.blame import blame_device_failure
from clawtree.actors.rollout.gui.episode import Episode, Rules, ScriptedReplay
from clawtree.actors.rollout.gui.model import Model, NoReply
from clawtree.actors.rollout.gui.pools import DevicePools
from clawtree.actors.rollout.gui.settings import GuiSettings
from clawtree.actors.rollout.worker import RolloutWorker
from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.scoring.judge.screen_judge import Move, ScreenJudge
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.task import Task
from clawtree.bench.tasks.time_limit import DEFAULT_TIMEOUT_S, time_limit_s
from clawtree.core.devices import Devices, DeviceTask, Outcome, Screen
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.core.records.rollout import Rollout
from clawtree.gui_agent.agent import AgentProfile, GuiAgent, Unreadable, write_action
from clawtree.gui_agent.anchors import anchor_of
from clawtree.gui_agent.skills import Skill, advice_from
from clawtree.proxy.server.admin import ProxyAdmin
from clawtree.proxy.sessions.session import DEFAULT_TURNS, Limits

_REPLY_GRACE_S = 60
"""Extra time for each request, so that the proxy gives up on a reply first and records why."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GuiPlan:
    """The settings that all GUI episodes of a run share."""

    settings: GuiSettings
    profile: AgentProfile
    limits: Limits
    timeout_s: float | None
    reply_timeout_s: float
    replay: bool = False
    """Whether reference solutions are replayed in place of asking a model."""
    anchors: bool = False
    """Whether the algorithm needs an anchor for each step of a training episode."""
    skills: Sequence[Skill] = ()


class DeviceRolloutWorker(RolloutWorker):
    """The rollout worker for tasks on a device.

    It runs the GUI agent itself, so there is no harness process or sandbox. Process rewards are requested while the
    episode goes on, and the device is released without waiting for them.
    """

    def __init__(self, plan: GuiPlan, pools: DevicePools, proxy: ProxyAdmin, scoring: Scoring) -> None:
        super().__init__(proxy)
        self._plan = plan
        self._pools = pools
        self._judge = ScreenJudge(JudgeClient(scoring.settings, scoring.judge_key))

    async def _check_actors(self) -> None:
        await self._pools.check()

    async def _roll_out(self, rollout: Rollout, assignment: Assignment) -> None:
        task = assignment.task
        assert task.device is not None
        trains = assignment.phase == "train"
        ratings: list[asyncio.Task[float]] = []

        def rate(goal: str, moves: Sequence[Move], after: Screen) -> None:
            if trains and self._plan.settings.step_rewards:
                for rating in filter(asyncio.Task.done, ratings):
                    rating.result()  # An outage ends the episode at once.
                ratings.append(asyncio.create_task(self._judge.rate(goal, list(moves), after)))

        try:
            episode, outcome = await self._attempt(rollout, assignment, rate)
            for call, reward in zip(rollout.calls[:-1], ratings, strict=False):
                assert call.step is not None
                call.step = replace(call.step, reward=await reward)
        finally:
            for rating in ratings:
                rating.cancel()
            await asyncio.gather(*ratings, return_exceptions=True)
        if trains and self._plan.anchors:
            for call, move in zip(rollout.calls, episode.moves, strict=True):
                call.anchor = await asyncio.to_thread(anchor_of, move.screen)
        if isinstance(outcome, AttemptFailed):  # Raised only now, since its steps train like any others.
            raise outcome
        rollout.score = outcome.score
        rollout.checks = outcome.checks
        if task.device.judged:
            rollout.notes = outcome.detail
        else:
            rollout.detail = outcome.detail

    async def _attempt(
        self, rollout: Rollout, assignment: Assignment, rate: Callable[[str, Sequence[Move], Screen], None]
    ) -> tuple[Episode, Outcome | AttemptFailed]:
        """Play an episode and score it. A failure that it is to blame for takes its outcome's place."""
        task = assignment.task
        assert task.device is not None
        result: Outcome | Fault | None
        async with self._pools.lease(task.device.kind) as (devices, lease):
            replay = await self._scripted_replay(devices, lease, task.device) if self._plan.replay else None
            if not (task.device.resets or task.device.judged):
                await _require_unsolved(devices, lease, task.device)
            goal = await devices.reset(lease, task.device) or task.prompt
            agent = await self._agent(goal)
            rules = self._rules(task)
            episode = Episode(devices, lease, agent, rules, on_move=partial(rate, goal), replay=replay)
            try:
                await self._play(rollout, episode, assignment.seed, rules.max_steps)
                log.debug("Task %s ended as `%s` after %d steps", task.id, rollout.end, len(episode.moves))
                result = await devices.score(lease, episode.ending)
            except AttemptFailed as failure:
                return episode, failure
            except Fault as fault:
                if fault.boundary != "device" or not episode.moves or replay:
                    raise
                result = fault
        if isinstance(result, Fault):
            return episode, await blame_device_failure(result, self._pools, task.device, episode)
        if result:
            return episode, result
        assert episode.last_screen is not None
        try:
            return episode, await self._judge.decide(goal, task.rubric, episode.moves, episode.last_screen)
        except AttemptFailed as failure:
            return episode, failure

    async def _scripted_replay(self, devices: Devices, lease: str, task: DeviceTask) -> ScriptedReplay:
        """Have the device solve the task, to learn the actions that the episode will replay."""
        await devices.reset(lease, task)
        actions = await devices.solve(lease)
        if not actions:
            raise Fault("task", "it has no reference solution to replay; collect from endpoint=URL")
        return ScriptedReplay(actions, partial(write_action, self._plan.profile))

    async def _agent(self, goal: str) -> GuiAgent:
        plan = self._plan
        advice = ""
        if plan.skills:
            advice = await asyncio.to_thread(advice_from, plan.skills, goal)
        return GuiAgent(
            plan.profile, goal, history=plan.settings.history, max_repeats=plan.settings.max_repeats, advice=advice
        )

    def _rules(self, task: Task) -> Rules:
        own_steps = task.device.max_steps if task.device else None
        turns = min(filter(None, [self._plan.limits.turns, own_steps]), default=DEFAULT_TURNS)
        # The default time is meant for the default number of steps.
        default_s = DEFAULT_TIMEOUT_S * max(turns / DEFAULT_TURNS, 1)
        return Rules(turns, time_limit_s(task, self._plan.timeout_s, default_s), self._plan.settings.blank)

    async def _play(self, rollout: Rollout, episode: Episode, seed: int, turns: int) -> None:
        """Play an episode within a proxy session, and move the captured calls into the rollout."""
        lease = await self._open_session(rollout, seed, replace(self._plan.limits, turns=turns))
        no_reply = None
        timeout = aiohttp.ClientTimeout(total=self._plan.reply_timeout_s + _REPLY_GRACE_S)
        try:
            # A kept connection could be dropped by the proxy while the device is busy.
            async with aiohttp.ClientSession(
                timeout=timeout, connector=aiohttp.TCPConnector(force_close=True)
            ) as client:
                rollout.end = await episode.play(Model(client, lease))
        except Unreadable as error:
            raise Fault("task", f"its solution cannot be replayed: {error}; use another gui.profile") from None
        except NoReply as error:
            no_reply = error
        finally:
            capture = await self._proxy.close(lease)
            rollout.calls = capture.calls
            rollout.images = dict(capture.images)
            episode.record(rollout)
        if capture.fault:
            raise Fault(*capture.fault)
        if capture.failure:
            raise AttemptFailed(*capture.failure)
        if no_reply and not capture.refused:
            raise Fault("proxy", str(no_reply))
        if not capture.calls:
            raise Fault("harness", "no token was sampled: the first prompt does not fit; raise `context`")
        if len(capture.calls) != len(episode.moves):
            raise Fault("proxy", f"it holds {len(capture.calls)} calls for {len(episode.moves)} steps")
        rollout.end = capture.refused or rollout.end


async def _require_unsolved(devices: Devices, lease: str, task: DeviceTask) -> None:
    """Fault a task that is solved before the agent acts. With no reset, it would pay for an earlier episode's work."""
    await devices.reset(lease, task)
    outcome = await devices.score(lease, None)
    if outcome and outcome.score > 0:
        raise Fault("task", "it has no reset, and is solved before the agent acts; restore the device or the sites")
