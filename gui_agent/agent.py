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

_OMITTED_SCREEN = "(earlier screen)"
_COMPARED_BY_PIXELS = ("swipe", "drag", "keys", "type")
"""Actions that can move a list, a cursor or the focus, which a device's state may leave out."""


@dataclass
class _Turn:
    """One user message of the conversation, and the model's reply to it."""

    values: dict[str, object]
    """What fills the profile's template."""
    image_url: str | None
    """The screenshot, until it leaves the history window."""
    note: str
    reply: str | None = None


class GuiAgent:
    """The conversation of one episode. The caller alternates `prompt` and `read`.

    Every reply stays in the prompt, and only the last `history` screenshots do. With `history=2`:

    step 1:  goal, screen 1
    step 2:  goal, screen 1, reply 1, screen 2
    step 3:  goal,           reply 1, screen 2, reply 2, screen 3

    Step 2 extends step 1, so the two share their tokens. Step 3 has dropped a screenshot, and starts a new branch of
    the call tree.
    """

    def __init__(
        self, profile: AgentProfile, goal: str, history: int = 3, max_repeats: int = 3, advice: str = ""
    ) -> None:
        """Start a conversation. `max_repeats=0` turns the loop guard off, and `advice` joins the first message."""
        self._profile = profile
        self._goal = goal
        self._history = history
        self._max_repeats = max_repeats
        self._advice = advice.strip()
        self._turns: list[_Turn] = []
        self._screen: Screen | None = None
        self._last_action: Action | None = None
        self._repeats: Counter[str] = Counter()
        """How often the last action has been taken on each screen, since any other action."""

    @property
    def stuck(self) -> bool:
        """Whether the loop guard has tripped: one action was taken `max_repeats` times on one screen."""
        return 0 < self._max_repeats <= max(self._repeats.values(), default=0)

    def prompt(self, screen: Screen, note: str = "") -> list[dict[str, Any]]:
        """Return the chat messages that show this screen. An earlier prompt that got no reply is replaced."""
        if self._turns and self._turns[-1].reply is None:
            self._turns.pop()
        self._screen = screen
        if self._one_repeat_from_stuck(screen):
            note = _joined(note, self._profile.warning)
        width, height = self._profile.coordinates.extent((screen.width, screen.height))
        values = {"goal": self._goal, "width": width, "height": height, "app": screen.app}
        self._turns.append(_Turn(values, self._image_url(screen), note))
        for turn in self._turns[: -self._history]:
            turn.image_url = None
        return self._messages()

    def read(self, reply: str) -> Action:
        """Record the model's reply, and return its action. Raises `Unreadable` if it holds none."""
        if not self._screen:
            raise RuntimeError("there is no prompt to reply to")
        self._turns[-1].reply = reply
        action = self._profile.read(reply, (self._screen.width, self._screen.height))
        if action.kind != "wait":
            if action != self._last_action:
                self._repeats.clear()
            self._last_action = action
            self._repeats[_screen_key(self._screen, action)] += 1
        return action

    def _one_repeat_from_stuck(self, screen: Screen) -> bool:
        if not self._last_action:
            return False
        repeats = self._repeats[_screen_key(screen, self._last_action)]
        return 0 < self._max_repeats <= repeats + 1

    def _image_url(self, screen: Screen) -> str:
        """Encode the screenshot. It is resized here, so that the model's pixels are known whatever its server does."""
        size = (screen.width, screen.height)
        seen = self._profile.coordinates.seen(size)
        if seen == size:
            return data_url(screen.png)
        return data_url(png_of(Image.open(io.BytesIO(screen.png)), seen))

    def _messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        template = self._profile.first
        advice = self._advice
        if system := fill(self._profile.system, self._turns[0].values).strip():
            messages.append({"role": "system", "content": _joined(system, advice)})
            advice = ""
        for turn in self._turns:
            messages.append({"role": "user", "content": _user_content(template, turn, _joined(advice, turn.note))})
            if turn.reply is not None:
                messages.append({"role": "assistant", "content": turn.reply})
            template = self._profile.later
            advice = ""
        return messages


def _user_content(template: str, turn: _Turn, extra_text: str) -> list[dict[str, Any]]:
    parts = user_parts(template, turn.values, turn.image_url)
    if extra_text:
        if parts and parts[-1]["type"] == "text":
            extra_text = _joined(parts.pop()["text"], extra_text)
        parts.append({"type": "text", "text": extra_text})
    return parts or [{"type": "text", "text": _OMITTED_SCREEN}]


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def _screen_key(screen: Screen, action: Action) -> str:
    """Return a key that is equal for two screens between which the action has had no effect."""
    if screen.state and action.kind not in _COMPARED_BY_PIXELS:
        return screen.state
    content = screen.png
    if screen.status_bar:
        content = below_status_bar(screen.png, screen.status_bar).tobytes()
    return screen.state + hashlib.sha256(content).hexdigest()
