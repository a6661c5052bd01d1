"""The contract of a device: one action vocabulary for phones, browsers and desktops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from clawtree.core.sandboxing import Files

Point = tuple[int, int]
"""A position in the pixels of the latest screenshot."""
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
"""The actions that end an episode. They go to `score` in place of `act`."""


@dataclass(frozen=True)
class Action:
    """One thing that an agent does on a device. Each kind uses only some of the fields.

    | Kind | Uses |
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
    """A screenshot, with what the device knows about it."""

    png: bytes
    width: int
    height: int
    state: str = ""
    """A digest of the app's state or its UI tree, for telling screens apart. It is empty if the device has neither."""
    status_bar: int = 0
    """The number of pixel rows at the top that change by themselves."""
    app: str = ""


@dataclass(frozen=True)
class Element:
    """A labelled thing on the screen."""

    text: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""


@dataclass(frozen=True)
class Effect:
    """A device's response to an action."""

    done: bool = False
    """The environment ended the episode."""
    reply: str = ""
    """Text for the agent: a user's answer or a command's output."""
    refused: str = ""
    """Why the action cannot be taken on this device. That is the agent's mistake, and no fault."""


@dataclass(frozen=True)
class Outcome:
    """A verifier's result: a score from 0 to 1, with its named checks."""

    score: float
    checks: dict[str, float] = field(default_factory=dict)
    detail: str = ""


@dataclass(frozen=True)
class DeviceTask:
    """The part of a task that a device sets up and scores."""

    kind: str
    """The back end, by its name in `clawtree.actors.device.catalogue`."""
    setup: Mapping[str, Any] = field(default_factory=dict)
    """What that back end needs to reset and to score, as JSON values. Without any, the device stays as it is."""
    files: Files = field(default_factory=dict)
    max_steps: int | None = None
    judged: bool = False
    """Whether a judge model decides the outcome, because the task has no verifier."""
    resets: bool = True
    """Whether the task restores its start state. If not, each episode starts where the last one left the device."""


class Device(Protocol):
    """One phone, browser or desktop.

    Each method has a deadline, and raises `Fault("device", ...)` when the device or its verifier fails.
    """

    async def reset(self, task: DeviceTask) -> str:
        """Bring up the task's start state. Returns the goal if only the device knows it, and otherwise ""."""

    async def observe(self) -> Screen:
        """Take a fresh screenshot. A black or earlier one never stands in for a failure."""

    async def act(self, action: Action) -> Effect:
        """Carry out an action, and return once the screen has settled."""

    async def health(self) -> bool: ...

    async def score(self, ending: Action | None) -> Outcome | None:
        """Run the verifier, or return `None` for a judged task.

        `ending` is the agent's `answer` or `finish`, if any.
        """

    async def elements(self) -> Sequence[Element]:
        """Return the labelled things on the screen, as far as the device can tell."""

    async def solve(self) -> Sequence[Action] | None:
        """Carry out the reference solution from the start state, if there is one. Returns its actions and ending."""

    async def close(self) -> None:
        """Stop what was started for it, and restore what was changed on a device that is not ours."""


class DeviceSource(Protocol):
    """The maker of one back end's devices. `clawtree.actors.device.catalogue` has the table of back ends."""

    @property
    def capacity(self) -> int | None:
        """The number of devices that exist, such as phones or servers. `None` where they are made on demand."""

    async def start(self, slot: int) -> Device:
        """Start or connect to a device, also after a crash. A slot has one device at a time."""

    async def close(self) -> None: ...


class Devices(Protocol):
    """Exclusive leases on devices. A lease that has ended is refused with a `Fault`."""

    async def lease(self, kind: str, holder: str) -> str:
        """Wait for a healthy device, and return the id of a lease on it."""

    async def reset(self, lease: str, task: DeviceTask) -> str: ...

    async def observe(self, lease: str) -> Screen: ...

    async def act(self, lease: str, step: int, action: Action) -> Effect:
        """Carry out an action. A step that is sent again is applied once, and returns the same effect."""

    async def score(self, lease: str, ending: Action | None) -> Outcome | None: ...

    async def elements(self, lease: str) -> Sequence[Element]: ...

    async def solve(self, lease: str) -> Sequence[Action] | None: ...

    async def release(self, lease: str) -> None: ...

    async def release_all(self, holder: str) -> None:
        """End the leases of a holder that has died."""

    async def counts(self) -> dict[str, int]:
        """Count the `live`, `leased`, `spare` and `broken` devices now, and the `restarts` and `recycled` so far."""

    async def close(self) -> None: ...
