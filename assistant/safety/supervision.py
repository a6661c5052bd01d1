"""Devices as the agent gets them: each action passes the allow list, the guard and, if need be, the person."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from clawtree.actors.device.pool import DevicePool
from clawtree.assistant.progress import End, Progress
from clawtree.assistant.safety.allow_list import BadValues, Shortcut, find_shortcut
from clawtree.assistant.safety.guard import Guard, agents_warning, label_at
from clawtree.assistant.safety.view import View
from clawtree.core.devices import Action, Effect, Screen

QUOTED_CHARS = 400
_CHANGED = "the screen changed while the user was asked; look at it again"


class Stopped(Exception):
    """The task ends, so that the agent cannot look for another way to do the same."""

    def __init__(self, end: End, result: str) -> None:
        super().__init__(result)
        self.end = end


@dataclass
class GuardedDevices:
    """The `observe` and `act` of one task, with the user's confirmation before each sensitive action."""

    pool: DevicePool
    progress: Progress
    guard: Guard
    shortcuts: Sequence[Shortcut]
    answers: list[str] = field(default_factory=list)
    _screen: Screen | None = None

    async def observe(self, lease: str) -> Screen:
        self._screen = await self.pool.observe(lease)
        self.progress.screenshot = self._screen.png
        return self._screen

    async def act(self, lease: str, step: int, action: Action) -> Effect:
        """Take an action, once the allow list, the guard and if need be the user have let it pass.

        A yes covers one action on one screen. If the screen has changed by then, the action is dropped and the agent
        looks again.
        """
        if action.kind == "ask":
            return await self._ask(action.text)
        assert self._screen
        aimed = action.kind not in ("wait", "open", "link")
        view = View(self._screen, await self.pool.elements(lease) if aimed else ())
        found = find_shortcut(self.shortcuts, action)
        if found:
            shortcut, values = found
            warning = agents_warning(action)
            try:
                action = shortcut.action(values)
            except BadValues as error:
                return Effect(refused=str(error))
            concern = shortcut.concern(action) or warning
        elif action.kind == "command" or (action.kind == "link" and not _is_web(action.text)):
            return Effect(refused="it is not on the allow list; use the screen")
        else:
            concern = self.guard.concern(action, view)
        if concern:
            asked = await self._look(lease)
            if asked.elements != view.elements and not found:
                concern = self.guard.concern(action, asked) or concern
            view = asked
            await self._confirm(action, view, concern)
            if not await asyncio.to_thread(view.is_same, await self._look(lease)):
                self.progress.step(f"Left undone, as the screen has changed: {_describe(action, view)}")
                return Effect(refused=_CHANGED)
        if self.progress.withdrawn:  # A library on the way may have swallowed the cancellation.
            raise Stopped("cancelled", "It was cancelled.")
        try:
            effect = await self.pool.act(lease, step, action)
        except BaseException:
            self.progress.step(f"Cut short, and may have been done: {_describe(action, view)}")
            raise
        if not effect.refused:
            self.guard.passed(action, view)
        refusal = f" (refused: {effect.refused})" if effect.refused else ""
        self.progress.step(_describe(action, view) + refusal)
        return effect

    async def _look(self, lease: str) -> View:
        return View(await self.observe(lease), await self.pool.elements(lease))

    async def _confirm(self, action: Action, view: View, concern: str) -> None:
        """Ask the user, and raise `Stopped` unless the answer is yes."""
        description = _describe(action, view)
        labels = " | ".join(dict.fromkeys(each.text for each in view.elements))
        reads = f" The screen reads: {labels[:QUOTED_CHARS]}" if labels else ""
        self.progress.screenshot = await asyncio.to_thread(view.marked, action)
        reply = await self.progress.ask(
            "confirmation", f"Allow this? {description}. You are asked because {concern}.{reads}"
        )
        if reply is None:
            raise Stopped("unanswered", f"No answer came, so this was not done: {description}")
        if reply is not True:
            raise Stopped("refused", f"This was refused, and not done: {description}")

    async def _ask(self, question: str) -> Effect:
        reply = await self.progress.ask("answer", question)
        if not isinstance(reply, str):
            raise Stopped("unanswered", f"No answer came to: {question}")
        self.answers.append(reply)
        self.progress.step(f"Ask: {question}")
        return Effect(reply=f"The user answers: {reply}")


def _is_web(link: str) -> bool:
    return link.strip().lower().startswith(("http://", "https://"))


def _describe(action: Action, view: View) -> str:
    """Describe an action from itself and the device's labels, never from the model's account of it."""
    places = []
    for point in filter(None, (action.at, action.to)):
        label = label_at(point, view)
        places.append(f'"{label}"' if label else str(point))
    parts = [action.kind.replace("_", " ").capitalize(), action.text and repr(action.text), " to ".join(places)]
    return " ".join(filter(None, parts))
