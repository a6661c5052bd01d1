"""The contract of a device: one action vocabulary for phones, browsers and desktops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from clawtree.core.sandboxing import Files

Point = tuple[int, int]
"""In the pixels of the latest screenshot."""
ActionKind = Literal[
    "click",
    "double_click",
    "right_click",
    "long_press",
    "drag",
    "swipe",
    "type",
    "keys",
    "button",
    "open",
    "link",
    "command",
    "wait",
    "ask",
    "answer",
    "finish",
]
DIRECTIONS = ("up", "down", "left", "right")
BUTTONS = ("back", "home", "menu", "enter")
ENDING_KINDS: tuple[ActionKind, ...] = ("answer", "finish")
"""They end the episode, and go to `score` in place of `act`."""


@dataclass(frozen=True)
class Action:
    """| Kind | Uses |
    |---|---|
    | `click`, `double_click`, `right_click`, `long_press` | `at` |
    | `drag` | `at`, `to` |
    | `swipe` | `text`: the finger's direction, so `up` shows what lies below; `at`, or else the centre |
    | `type` | `text`, into the focused field |
    | `keys` | `text`: a chord such as `ctrl+shift+t` |
    | `button` | `text`: one of `BUTTONS` |
    | `open`, `link` | `text`: an app's name; a URL or deep link |
    | `command` | `text`: a program and its arguments as a JSON list. Only the assistant's allow list yields it. |
    | `ask`, `answer` | `text`: a question for the user; the final answer |
    | `finish` | `text`: `success` or `failure` |
    """

    kind: ActionKind
    at: Point | None = None
    to: Point | None = None
    text: str = ""
    warning: str = ""
    """The model's own note that the action is sensitive."""


@dataclass(frozen=True)
class Screen:
    png: bytes
    width: int
    height: int
    state: str = ""
    """A digest of the app's state or its UI tree, equal where the screen means the same. Empty without either."""
    status_bar: int = 0
    """Rows at the top that change by themselves."""
    app: str = ""


@dataclass(frozen=True)
class Element:
    text: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""


@dataclass(frozen=True)
class Effect:
    done: bool = False
    """The environment ended the episode."""
    reply: str = ""
    """For the agent: a user's answer or a command's output."""
    refused: str = ""
    """Why the action cannot be taken on this device. That is the agent's mistake, and no fault."""


@dataclass(frozen=True)
class Outcome:
    score: float
    checks: dict[str, float] = field(default_factory=dict)
    detail: str = ""


@dataclass(frozen=True)
class DeviceTask:
    kind: str
    """The back end, by its name in `clawtree.actors.device.catalogue`."""
    setup: Mapping[str, Any] = field(default_factory=dict)
    """What that back end needs to reset and to score, as JSON values. Without any, the device stays as it is."""
    files: Files = field(default_factory=dict)
    max_steps: int | None = None
    judged: bool = False
    """It has no verifier, so a model judges the outcome."""
    resets: bool = True
    """Without a reset, each episode starts where the last one left the device."""


class Device(Protocol):
    """Each method has a deadline, and raises `Fault("device", ...)` when the device or its verifier fails."""

    async def reset(self, task: DeviceTask) -> str:
        """Bring up the task's start state. Returns its goal, where only the device knows that, or else nothing."""

    async def observe(self) -> Screen:
        """A fresh screenshot, never a black or an earlier one in its place."""

    async def act(self, action: Action) -> Effect:
        """Returns once the screen has settled."""

    async def health(self) -> bool: ...

    async def score(self, ending: Action | None) -> Outcome | None:
        """`ending` is the agent's `answer` or `finish`, if it gave one. `None` for a task that is `judged`."""

    async def elements(self) -> Sequence[Element]:
        """The labelled things on the screen, as far as the device can tell."""

    async def solve(self) -> Sequence[Action] | None:
        """Carry out the reference solution from the start state, if there is one. Returns its actions and ending."""

    async def close(self) -> None:
        """Stop what was started for it, and restore what was changed on a device that is not ours."""


class DeviceSource(Protocol):
    """Where one back end's devices come from. Its module offers `source(settings)`."""

    @property
    def capacity(self) -> int | None:
        """The number of devices that exist, such as phones or servers. `None` where they are made on demand."""

    async def start(self, slot: int) -> Device:
        """Start or connect to a device, also after a crash. A slot has one device at a time."""

    async def close(self) -> None: ...


class Devices(Protocol):
    """Exclusive leases on devices. A lease that has ended is refused with a `Fault`."""

    async def lease(self, kind: str, holder: str) -> str:
        """Waits for a healthy device."""

    async def reset(self, lease: str, task: DeviceTask) -> str: ...

    async def observe(self, lease: str) -> Screen: ...

    async def act(self, lease: str, step: int, action: Action) -> Effect:
        """A step that is sent again is applied once, and has the same effect."""

    async def score(self, lease: str, ending: Action | None) -> Outcome | None: ...

    async def elements(self, lease: str) -> Sequence[Element]: ...

    async def solve(self, lease: str) -> Sequence[Action] | None: ...

    async def release(self, lease: str) -> None: ...

    async def release_all(self, holder: str) -> None:
        """For a holder that has died."""

    async def counts(self) -> dict[str, int]:
        """`live`, `leased`, `spare` and `broken` now, and `restarts` and `recycled` so far."""

    async def close(self) -> None: ...
