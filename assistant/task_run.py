"""One task, from the person's words to its end."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from clawtree.actors.rollout.gui.episode import Episode, Rules
from clawtree.assistant.conversation import Conversation
from clawtree.assistant.progress import End
from clawtree.assistant.recording import TASK
from clawtree.assistant.safety.supervision import GuardedDevices, Stopped
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.gui_agent.agent import GuiAgent

_GIVEN_UP = {"repeats": "The agent was stuck on one action.", "turns": "The agent used up its steps."}


@dataclass
class TaskRun:
    """One task, run as the same episode that training runs. It has no time limit, since the user may take long."""

    devices: GuardedDevices
    lease: str
    agent: GuiAgent
    conversation: Conversation
    max_steps: int
    verified: bool
    rollout: Rollout = field(init=False)

    def __post_init__(self) -> None:
        self.rollout = Rollout(id=self.devices.progress.id, task=TASK, harness="gui", phase="eval")

    async def run(self) -> tuple[End, str]:
        """Run the task, and return its end and result.

        `rollout` is filled in however it ends. Without a verifier, the score is the agent's own claim of success.
        """
        rollout = self.rollout
        started = time.monotonic()
        episode = Episode(self.devices, self.lease, self.agent, Rules(self.max_steps, math.inf))
        try:
            end, result = await self._play(episode)
            outcome = await self.devices.pool.score(self.lease, episode.ending) if self.verified else None
            rollout.score = float(end == "done")
            if outcome:
                rollout.score = outcome.score
                rollout.checks = outcome.checks
                self.devices.progress.details = {"score": outcome.score, "checks": outcome.checks}
            return end, result
        except Fault as fault:
            rollout.fault = fault.boundary
            rollout.end = "fault"
            rollout.detail = fault.detail
            raise
        except asyncio.CancelledError:
            rollout.score = 0.0
            rollout.end = "cancelled"
            raise
        finally:
            rollout.wall_s = time.monotonic() - started
            rollout.calls = self.conversation.tree.calls
            rollout.images = dict(self.conversation.tree.images)
            episode.record(rollout)
            await self.conversation.close()

    async def _play(self, episode: Episode) -> tuple[End, str]:
        try:
            self.rollout.end = await episode.play(self.conversation)
        except Stopped as stop:
            self.rollout.end = stop.end
            return stop.end, str(stop)
        if self.rollout.end != "finished":
            return "failed", _GIVEN_UP.get(self.rollout.end, "The agent reached a limit.")
        ending = episode.ending
        if ending and (ending.kind, ending.text) == ("finish", "failure"):
            return "failed", "The agent gave up."
        if ending and ending.kind == "answer" and ending.text:
            return "done", ending.text
        return "done", "The agent says that it is done."
