"""One episode on a leased device: observe, ask, act, until something ends it."""

import asyncio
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
from clawtree.gui_agent.anchors import blanked


class Controls(Protocol):
    """What an episode needs of `Devices`."""

    async def observe(self, lease: str) -> Screen: ...

    async def act(self, lease: str, step: int, action: Action) -> Effect: ...


class Replier(Protocol):
    waited_s: float

    async def reply(self, messages: Chat, dictated: str | None = None) -> str: ...


@dataclass(frozen=True)
class Rules:
    max_steps: int
    timeout_s: float
    """Without the waits for the model."""
    blank: bool = False


@dataclass(frozen=True)
class ScriptedReplay:
    """A reference solution, in the model's place."""

    actions: Sequence[Action]
    write: Callable[[Action, Screen], str]


class Episode:
    """`on_move` hears of each move that is followed by another, as soon as the screen after it is known."""

    def __init__(
        self,
        devices: Controls,
        lease: str,
        agent: GuiAgent,
        rules: Rules,
        on_move: Callable[[Sequence[Move], Screen], None] = lambda moves, screen: None,
        dictation: ScriptedReplay | None = None,
    ) -> None:
        self.moves: list[Move] = []
        self.last_screen: Screen | None = None
        self.ending: Action | None = None
        self.sent: list[Action] = []
        """The actions that went to the device, with any on which it failed."""
        self._devices = devices
        self._lease = lease
        self._agent = agent
        self._rules = rules
        self._on_move = on_move
        self._dictation = dictation
        self._to_replay = deque(dictation.actions if dictation else ())

    async def play(self, model: Replier) -> str:
        """Return why it ended. Raises `Declined` when the proxy ends it."""
        started, note = time.monotonic(), ""
        screen = self.last_screen = await self._devices.observe(self._lease)
        while True:
            action, effect = await self._move(model, screen, note)
            if action and action.kind in ENDING_KINDS:
                self.ending = action
                return "finished"
            screen = self.last_screen = await self._devices.observe(self._lease)
            if end := self._end(effect, time.monotonic() - started - model.waited_s):
                return end
            self._on_move(self.moves, screen)
            note = f"That did nothing: {effect.refused}" if effect.refused else effect.reply

    def record(self, rollout: Rollout) -> None:
        """Give the rollout the screenshots, and each of its calls a step."""

        def kept(screen: Screen) -> str:
            rollout.images[name := image_hash(screen.png)] = screen.png
            return name

        for call, move in zip(rollout.calls, self.moves, strict=False):
            call.step = Step(kept(move.screen), move.action)
        rollout.last_screen = kept(self.last_screen) if self.last_screen else ""

    async def _move(self, model: Replier, screen: Screen, note: str) -> tuple[Action | None, Effect]:
        shown = blanked(screen) if self._rules.blank else screen
        messages = await asyncio.to_thread(self._agent.prompt, shown, note)
        dictated = self._dictation.write(self._to_replay.popleft(), screen) if self._dictation else None
        reply = await model.reply(messages, dictated)
        self.moves.append(Move(screen, None))
        try:
            action = self._agent.read(reply)
        except Unreadable as error:
            return None, Effect(refused=str(error) or "the reply holds no action")
        self.moves[-1] = Move(screen, action)
        if action.kind in ENDING_KINDS:
            return action, Effect()
        self.sent.append(action)
        effect = await self._devices.act(self._lease, len(self.moves) - 1, action)
        if effect.refused:
            self.moves[-1] = Move(screen, None)
        return self.moves[-1].action, effect

    def _end(self, effect: Effect, own_s: float) -> str | None:
        if effect.done or (self._dictation and not self._to_replay):
            return "finished"
        if self._agent.stuck:
            return "repeats"
        if len(self.moves) >= self._rules.max_steps:
            return "turns"
        return "time" if own_s >= self._rules.timeout_s else None
