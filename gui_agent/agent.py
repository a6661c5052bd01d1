"""The GUI agent: screens in, prompts out; replies in, actions out. Its caller does all I/O."""

import hashlib
import io
from collections import Counter
from dataclasses import dataclass
from typing import Any

from PIL import Image

from clawtree.core.devices import Action, Screen
from clawtree.core.storage.images import data_url
from clawtree.gui_agent.profiles.profile import AgentProfile, load_profile, write_action
from clawtree.gui_agent.profiles.templates import fill, user_parts
from clawtree.gui_agent.screenshots import below_status_bar, png_of
from clawtree.gui_agent.syntax.call import Unreadable

__all__ = ["AgentProfile", "GuiAgent", "Unreadable", "load_profile", "write_action"]

_DROPPED = "(earlier screen)"
_SEEN_IN_PIXELS = ("swipe", "drag", "keys", "type")
"""They can move a list, a cursor or the focus, which a device's state may leave out."""


@dataclass
class _Turn:
    values: dict[str, object]
    image_url: str | None
    note: str
    reply: str | None = None


class GuiAgent:
    def __init__(
        self, profile: AgentProfile, goal: str, history: int = 3, max_repeats: int = 3, advice: str = ""
    ) -> None:
        """`history` counts the screenshots in a prompt. `max_repeats=0` turns the loop guard off."""
        self._profile = profile
        self._goal = goal
        self._history = history
        self._max_repeats = max_repeats
        self._advice = advice.strip()
        self._turns: list[_Turn] = []
        self._screen: Screen | None = None
        self._last: Action | None = None
        self._repeats: Counter[str] = Counter()
        """For each screen, how often the last action has been taken on it since any other action."""

    @property
    def stuck(self) -> bool:
        return 0 < self._max_repeats <= max(self._repeats.values(), default=0)

    def prompt(self, screen: Screen, note: str = "") -> list[dict[str, Any]]:
        """A prompt that got no reply is replaced."""
        if self._turns and self._turns[-1].reply is None:
            self._turns.pop()
        self._screen = screen
        if self._last and 0 < self._max_repeats <= self._repeats[_sight(screen, self._last)] + 1:
            note = _joined(note, self._profile.warning)
        width, height = self._profile.coordinates.extent((screen.width, screen.height))
        values = {"goal": self._goal, "width": width, "height": height, "app": screen.app}
        self._turns.append(_Turn(values, self._image_url(screen), note))
        for turn in self._turns[: -self._history]:
            turn.image_url = None
        return self._messages()

    def read(self, reply: str) -> Action:
        if not self._screen:
            raise RuntimeError("there is no prompt to reply to")
        self._turns[-1].reply = reply
        action = self._profile.read(reply, (self._screen.width, self._screen.height))
        if action.kind != "wait":
            if action != self._last:
                self._repeats.clear()
            self._last = action
            self._repeats[_sight(self._screen, action)] += 1
        return action

    def _image_url(self, screen: Screen) -> str:
        """Resized here, so that the model's pixels are known whatever limits its server has."""
        seen = self._profile.coordinates.seen((screen.width, screen.height))
        whole = seen == (screen.width, screen.height)
        return data_url(screen.png if whole else png_of(Image.open(io.BytesIO(screen.png)), seen))

    def _messages(self) -> list[dict[str, Any]]:
        profile = self._profile
        system = fill(profile.system, self._turns[0].values).strip()
        messages: list[dict[str, Any]] = (
            [{"role": "system", "content": _joined(system, self._advice)}] if system else []
        )
        for index, turn in enumerate(self._turns):
            parts = user_parts(profile.later if index else profile.first, turn.values, turn.image_url)
            if extra := _joined("" if index or system else self._advice, turn.note):
                after_text = parts and parts[-1]["type"] == "text"
                parts.append({"type": "text", "text": _joined(parts.pop()["text"], extra) if after_text else extra})
            messages.append({"role": "user", "content": parts or [{"type": "text", "text": _DROPPED}]})
            if turn.reply is not None:
                messages.append({"role": "assistant", "content": turn.reply})
        return messages


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def _sight(screen: Screen, action: Action) -> str:
    """Equal for two screens between which the action has had no effect."""
    if screen.state and action.kind not in _SEEN_IN_PIXELS:
        return screen.state
    content = below_status_bar(screen.png, screen.status_bar).tobytes() if screen.status_bar else screen.png
    return screen.state + hashlib.sha256(content).hexdigest()
