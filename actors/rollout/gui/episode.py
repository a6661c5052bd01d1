"""One episode on a leased device: observe, ask, act, until something ends it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from clawtree.actors.rollout.gui.model import Chat
from clawtree.bench.scoring.judge.screen_judge import Move
from clawtree.core.devices import ENDING_KINDS, Action, Effect, Screen
from clawtree.core.records.rollout import Rollout, Step
from clawtree.core.storage.images import image_hash
from clawtree.gui_agent.agent import GuiAgent, Unreadable
from clawtree.gui_agent.screenshots import blanked

log = logging.getLogger(__name__)


class DeviceControl(Protocol):
    """The part of `Devices` that an episode uses."""

    async def observe(self, lease: str) -> Screen: ...

    async def act(self, lease: str, step: int, action: Action) -> Effect: ...


class Policy(Protocol):
    """The source of an episode's replies, with the time that it has made the episode wait."""

    waited_s: float

    async def reply(self, messages: Chat, scripted: str | None = None) -> str: ...


@dataclass(frozen=True)
class Rules:
    """An episode's limits, and whether its agent is shown blank screens."""

    max_steps: int
    timeout_s: float
    """The time limit, which leaves out waits for the model."""
    blank: bool = False


@dataclass(frozen=True)
class ScriptedReplay:
    """A reference solution that takes the model's place. `write` turns an action into the reply that means it."""

    actions: Sequence[Action]
    write: Callable[[Action, Screen], str]


class Episode:
    """The loop of one agent on one device, and the record of its moves.

    `on_move` is called after each move but the last, as soon as the screen after it is known. A move whose action is
    `None` is an invalid step: the reply was unreadable, or the device refused it.
    """

    def __init__(
        self,
        devices: DeviceControl,
        lease: str,
        agent: GuiAgent,
        rules: Rules,
        on_move: Callable[[Sequence[Move], Screen], None] = lambda moves, screen: None,
        replay: ScriptedReplay | None = None,
    ) -> None:
        self.moves: list[Move] = []
        self.last_screen: Screen | None = None
        self.ending: Action | None = None
        self.sent: list[Action] = []
        """The actions that were sent to the device, including one on which it failed."""
        self._devices = devices
        self._lease = lease
        self._agent = agent
        self._rules = rules
        self._on_move = on_move
        self._replay = replay
        self._to_replay = deque(replay.actions if replay else ())

    async def play(self, model: Policy) -> str:
        """Run the episode, and return why it ended. Raises `NoReply` when the proxy ends it."""
        started = time.monotonic()
        note = ""
        screen = await self._observe()
        while True:
            action, effect = await self._move(model, screen, note)
            if action and action.kind in ENDING_KINDS:
                self.ending = action
                return "finished"
            screen = await self._observe()
            elapsed_s = time.monotonic() - started - model.waited_s
            if end := self._end_reason(effect, elapsed_s):
                return end
            self._on_move(self.moves, screen)
            note = f"That did nothing: {effect.refused}" if effect.refused else effect.reply

    def record(self, rollout: Rollout) -> None:
        """Give the rollout the screenshots, and each of its calls a step."""

        def store(screen: Screen) -> str:
            name = image_hash(screen.png)
            rollout.images[name] = screen.png
            return name

        for call, move in zip(rollout.calls, self.moves, strict=False):
            call.step = Step(store(move.screen), move.action)
        rollout.last_screen = store(self.last_screen) if self.last_screen else ""

    async def _observe(self) -> Screen:
        self.last_screen = await self._devices.observe(self._lease)
        return self.last_screen

    async def _move(self, model: Policy, screen: Screen, note: str) -> tuple[Action | None, Effect]:
        """Ask for one action and carry it out. The action is `None` for an invalid step."""
        shown = blanked(screen) if self._rules.blank else screen
        messages = await asyncio.to_thread(self._agent.prompt, shown, note)
        scripted = None
        if self._replay:
            scripted = self._replay.write(self._to_replay.popleft(), screen)
        reply = await model.reply(messages, scripted)
        self.moves.append(Move(screen, None))
        try:
            action = self._agent.read(reply)
        except Unreadable as error:
            log.debug("Step %d is invalid: its reply holds no readable action", len(self.moves))
            return None, Effect(refused=str(error) or "the reply holds no action")
        self.moves[-1] = Move(screen, action)
        if action.kind in ENDING_KINDS:
            return action, Effect()
        self.sent.append(action)
        effect = await self._devices.act(self._lease, len(self.moves) - 1, action)
        if effect.refused:
            log.debug("Step %d is invalid: the device refused `%s`", len(self.moves), action.kind)
            self.moves[-1] = Move(screen, None)
        return self.moves[-1].action, effect

    def _end_reason(self, effect: Effect, elapsed_s: float) -> str | None:
        if effect.done or (self._replay and not self._to_replay):
            return "finished"
        if self._agent.stuck:
            return "repeats"
        if len(self.moves) >= self._rules.max_steps:
            return "turns"
        if elapsed_s >= self._rules.timeout_s:
            return "time"
        return None
