"""What all phones share: from actions to gestures, and from screenshots to screens."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clawtree.actors.device.phone.tree_cache import TreeCache
from clawtree.actors.device.phone.trees import Tree
from clawtree.actors.device.refusals import Refused, unsupported
from clawtree.actors.device.screenshots import png_size
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import BUTTONS, DIRECTIONS, Action, Effect, Element, Point, Screen
from clawtree.core.reading.fields import encodable
from clawtree.gui_agent.coordinates import swipe_end

MAX_TEXT = 2000
MAX_REPLY = 8000
WAIT_S = 1.0
STATUS_BAR_SHARE = 0.06
"""The status bar's assumed height, as a share of the screen's longer side, where the phone does not report it."""
_KEY_NAMES = {"control": "ctrl", "cmd": "meta", "command": "meta", "super": "meta", "win": "meta", "option": "alt"}
_KEY_NAMES |= {"return": "enter", "escape": "esc", "del": "delete"}


@dataclass(frozen=True)
class Display:
    """What a phone reports about its screen. Lengths are in the units in which it takes touches."""

    app: str = ""
    long_side: float | None = None
    status_bar: float | None = None


class Phone(ABC):
    """The base class of phones, which checks each action and turns it into primitive gestures.

    A back end supplies the methods under "Primitives". Each has a deadline, and raises `Fault` or `Refused`. The
    screen's size is read from each screenshot, so a rotation is followed.
    """

    SETTLE_S = 1.0
    CHEAP_TREE = True
    """Whether the UI tree is quick enough to read for GiGPO's anchors."""

    def __init__(self, settings: DeviceSettings) -> None:
        self._settle_s = self.SETTLE_S if settings.settle_s is None else settings.settle_s
        self._trees = TreeCache(self._tree, self._screenshot)
        self._wants_state = settings.ui_tree and self.CHEAP_TREE
        self._size: Point | None = None
        self._scale = 1.0
        """The number of touch units in a pixel."""

    async def observe(self) -> Screen:
        display = await self._display()
        png = await self._screenshot()
        state = ""
        long_side = max(png_size(png))
        self._scale = (display.long_side or long_side) / long_side
        if display.status_bar is None:
            bar = round(STATUS_BAR_SHARE * long_side)
        else:
            bar = round(display.status_bar / self._scale)
        if self._wants_state:
            png, state = await self._trees.state(png, bar, display.app)
        self._size = png_size(png)
        return Screen(png, *self._size, state=state, status_bar=bar, app=display.app)

    async def elements(self) -> Sequence[Element]:
        await self._screen_size()
        return (await self._trees.current()).elements(self._scale)

    async def act(self, action: Action) -> Effect:
        try:
            reply = await self._perform(action)
        except Refused as refusal:
            return Effect(refused=str(refusal))
        finally:
            self._trees.invalidate()
        await asyncio.sleep(self._settle_s)
        return Effect(reply=reply[:MAX_REPLY])

    async def _perform(self, action: Action) -> str:
        """Carry out an action, and return any text for the agent. A final line break in typed text presses Enter."""
        text = encodable(action.text)
        if len(text) > MAX_TEXT or "\0" in text:
            raise Refused(f"a phone takes at most {MAX_TEXT} characters in one action, and no NUL")
        match action.kind:
            case "click" | "double_click" | "long_press":
                await self._touch(action.kind, self._touch_units(await self._on_screen(action.at)))
            case "drag":
                start = await self._on_screen(action.at)
                end = await self._on_screen(action.to)
                await self._slide("drag", self._touch_units(start), self._touch_units(end))
            case "swipe":
                direction = _one_of(text, DIRECTIONS)
                start = await self._on_screen(action.at or await self._centre())
                await self._swipe(direction, start)
            case "type":
                if body := text.removesuffix("\n"):
                    await self._type(body)
                if body != text:
                    await self._button("enter")
            case "keys":
                names = [re.sub(r"^arrow|[ _-]", "", name) for name in text.lower().split("+")]
                await self._keys([_KEY_NAMES.get(name, name) for name in names])
            case "button":
                await self._button(_one_of(text, BUTTONS))
            case "open":
                await self._open(text.strip())
            case "link":
                if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:.*", text.strip()):
                    raise Refused("a link begins with its scheme, such as https:")
                await self._link(text.strip())
            case "command":
                return await self._command(_parse_command(text))
            case "ask":
                return await self._ask(text)
            case "wait":
                await asyncio.sleep(WAIT_S)
            case _:
                raise Refused(unsupported("phone", action))
        return ""

    async def _swipe(self, direction: str, at: Point) -> None:
        end = swipe_end(at, direction, await self._screen_size())
        if end == at:
            raise Refused(f"there is no room to swipe {direction} from there")
        await self._slide("swipe", self._touch_units(at), self._touch_units(end))

    async def _screen_size(self) -> Point:
        if self._size is None:
            await self.observe()
        assert self._size
        return self._size

    async def _centre(self) -> Point:
        width, height = await self._screen_size()
        return width // 2, height // 2

    async def _on_screen(self, point: Point | None) -> Point:
        width, height = await self._screen_size()
        if point is None or not (0 <= point[0] < width and 0 <= point[1] < height):
            raise Refused("the action needs a point on the screen")
        return point

    def _touch_units(self, point: Point) -> Point:
        return int(point[0] * self._scale), int(point[1] * self._scale)

    # Primitives

    @abstractmethod
    async def health(self) -> bool: ...

    @abstractmethod
    async def _display(self) -> Display: ...

    @abstractmethod
    async def _screenshot(self) -> bytes: ...

    @abstractmethod
    async def _tree(self, seconds: float | None) -> Tree:
        """Read the UI tree, within `seconds` if that is given."""

    @abstractmethod
    async def _touch(self, kind: str, at: Point) -> None: ...

    @abstractmethod
    async def _slide(self, kind: str, start: Point, end: Point) -> None: ...

    @abstractmethod
    async def _type(self, text: str) -> None: ...

    @abstractmethod
    async def _button(self, name: str) -> None: ...

    @abstractmethod
    async def _open(self, name: str) -> None: ...

    async def _keys(self, names: list[str]) -> None:
        if names != ["enter"]:
            raise Refused(f"this phone cannot press {'+'.join(names)}")
        await self._button("enter")

    async def _link(self, url: str) -> None:
        raise Refused("this phone cannot open links")

    async def _command(self, argv: list[str]) -> str:
        raise Refused("this phone runs no commands")

    async def _ask(self, question: str) -> str:
        raise Refused("there is no user to ask")


def key_codes(names: list[str], codes: dict[str, Any]) -> list[str]:
    if len(names) > 3 or not all(name in codes for name in names):
        raise Refused(f"this phone cannot press {'+'.join(names)}")
    return [str(codes[name]) for name in names]


def _one_of(text: str, choices: Sequence[str]) -> str:
    if text.strip().lower() not in choices:
        raise Refused(f"`{text}` is not one of: {', '.join(choices)}")
    return text.strip().lower()


def _parse_command(text: str) -> list[str]:
    try:
        argv = json.loads(text)
    except (ValueError, RecursionError):
        argv = None
    if not (isinstance(argv, list) and argv and all(isinstance(word, str) and "\0" not in word for word in argv)):
        raise Refused("a command is a JSON list of a program and its arguments")
    return list(map(encodable, argv))
