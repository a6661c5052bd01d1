"""One task, from the person's words to its end."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from clawtree.actors.rollout.gui.episode import Episode, Rules
from clawtree.assistant.conversation import Conversation
from clawtree.assistant.progress import End
from clawtree.assistant.recording import TASK
from clawtree.assistant.safety.supervision import Stopped, Supervised
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Rollout
from clawtree.gui_agent.agent import GuiAgent

_GIVEN_UP = {"repeats": "The agent was stuck on one action.", "turns": "The agent used up its steps."}


@dataclass
class TaskRun:
    """It plays the episode that training plays. The clock is left out, since the person may take long."""

    devices: Supervised
    lease: str
    agent: GuiAgent
    conversation: Conversation
    max_steps: int
    verified: bool
    rollout: Rollout = field(init=False)

    def __post_init__(self) -> None:
        self.rollout = Rollout(id=self.devices.progress.id, task=TASK, harness="gui", phase="eval")

    async def run(self) -> tuple[End, str]:
        """`rollout` is filled however it ends. Without a verifier, its score is the agent's own claim of success."""
        rollout, started = self.rollout, time.monotonic()
        episode = Episode(self.devices, self.lease, self.agent, Rules(self.max_steps, math.inf))
        try:
            end, result = await self._play(episode)
            outcome = await self.devices.pool.score(self.lease, episode.ending) if self.verified else None
            rollout.score, rollout.checks = (outcome.score, outcome.checks) if outcome else (float(end == "done"), {})
            if outcome:
                self.devices.progress.details = {"score": outcome.score, "checks": outcome.checks}
            return end, result
        except Fault as fault:
            rollout.fault, rollout.end, rollout.detail = fault.boundary, "fault", fault.detail
            raise
        except asyncio.CancelledError:
            rollout.score, rollout.end = 0.0, "cancelled"
            raise
        finally:
            rollout.wall_s = time.monotonic() - started
            rollout.calls, rollout.images = self.conversation.tree.calls, dict(self.conversation.tree.images)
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
        return "done", (ending.text if ending and ending.kind == "answer" else "") or "The agent says that it is done."
