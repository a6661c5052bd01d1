"""AndroidWorld's HTTP server, `server/android_server.py`, which holds one emulator."""

import asyncio
import io
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from clawtree.actors.device.addresses import AddressedSource, server_urls
from clawtree.actors.device.benchmarks.verdicts import outcome_of
from clawtree.actors.device.catalogue import DeviceBackEnd
from clawtree.actors.device.deadlines import TASK_TIMEOUTS
from clawtree.actors.device.refusals import Refused, pointer_refusal, unsupported
from clawtree.actors.device.server import Rejected, Server
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault
from clawtree.gui_agent.coordinates import OPPOSITE, heading_of

SETTLE_S = 2
STATUS_BAR_SHARE = 0.055
LONGEST_TEXT = 1000
WORDS_PER_S = 1
"""The typing speed. The server calls adb once for each word, and once for each space."""
TAPS = {"click": "click", "double_click": "double_tap", "long_press": "long_press"}
BUTTONS = {"back": "navigate_back", "home": "navigate_home", "enter": "keyboard_enter"}
APP_NAME = re.compile(r"\w[\w ]{0,99}|\w[\w.]{0,99}", re.ASCII)
"""A safe app name. The server hands an unknown one to `monkey`, for which `PACKAGE 999` means 999 random events."""
INERT_IN_QUOTES = str.maketrans('"`', "''", "$\\")
"""The clean-up of an answer, which the server hands to the phone's shell between double quotes."""


class AndroidWorld:
    """A `Device` behind an AndroidWorld server.

    The server presses Enter after typing, types only ASCII, and has no drag, so a drag becomes a scroll. As in its own
    runner, an episode that the agent does not end scores 0. The check `state` is the score without that rule.
    """

    def __init__(self, server: Server, settings: DeviceSettings) -> None:
        self._server = server
        self._timeout_s = settings.timeout_s
        self._settle_s = SETTLE_S if settings.settle_s is None else settings.settle_s
        self._task: dict[str, Any] = {}
        self._size: tuple[int, int] | None = None

    async def reset(self, task: DeviceTask) -> str:
        await self._tear_down()
        # New task objects, also because one that a killed run left initialised would refuse to start.
        suite = {"n_task_combinations": 1, "seed": task.setup["seed"]}
        await self._server.fetch("GET", "/suite/reinitialize", timeouts=TASK_TIMEOUTS, **suite)
        self._task = {"task_type": task.setup["task"], "task_idx": 0}
        await self._server.fetch("POST", "/task/initialize", timeouts=TASK_TIMEOUTS, **self._task)
        await self._server.fetch("POST", "/reset", timeouts=TASK_TIMEOUTS, go_home="true")
        await asyncio.sleep(self._settle_s)
        return await self._get("/task/goal", "goal", str, **self._task)

    async def observe(self) -> Screen:
        reply = await self._server.fetch("GET", "/screenshot", wait_to_stabilize="false")
        screen = await asyncio.to_thread(_decode_screen, reply)
        self._size = screen.width, screen.height
        return screen

    async def act(self, action: Action) -> Effect:
        refused = self._size and pointer_refusal(action, self._size)
        if refused:
            return Effect(refused=refused)
        try:
            body = _translate(action, max_words=int(WORDS_PER_S * self._timeout_s))
            await self._server.fetch("POST", "/execute_action", body)
        except Refused as refusal:
            return Effect(refused=str(refusal))
        except Rejected as rejection:
            if action.kind != "open" or rejection.status != 500:
                raise
            await self.observe()
            return Effect(refused=f"no app is called {action.text!r}")
        await asyncio.sleep(self._settle_s)
        return Effect()

    async def health(self) -> bool:
        with suppress(Fault):
            return await self._get("/health", "status", str) == "success"
        return False

    async def score(self, ending: Action | None) -> Outcome | None:
        if ending and ending.kind == "answer":
            answer = _to_ascii(ending.text).translate(INERT_IN_QUOTES)[:LONGEST_TEXT]
            await self._server.fetch("POST", "/execute_action", {"action_type": "answer", "text": answer})
        score = await self._get("/task/score", "score", int | float, timeouts=TASK_TIMEOUTS, **self._task)
        state = outcome_of({"score": score}).score
        if ending:
            return Outcome(state, {"state": state})
        return Outcome(0.0, {"state": state}, "AndroidWorld counts only episodes that the agent ends")

    async def elements(self) -> Sequence[Element]:
        return ()

    async def solve(self) -> Sequence[Action] | None:
        return None

    async def close(self) -> None:
        with suppress(Fault):
            await self._tear_down()

    async def _tear_down(self) -> None:
        task = self._task
        self._task = {}
        if task:
            await self._server.fetch("POST", "/task/tear_down", **task)

    async def _get(self, route: str, key: str, kind: Any, **options: Any) -> Any:
        return self._server.field(await self._server.call("GET", route, **options), key, kind)


def source(settings: DeviceSettings) -> DeviceSource:
    async def connect(url: str) -> AndroidWorld:
        # Most of its answers are not read, so a gateway's sign-in page would pass for success.
        return AndroidWorld(Server(url, settings.timeout_s, follow_redirects=False), settings)

    return AddressedSource(settings, server_urls(settings, "AndroidWorld's server", "http://127.0.0.1:5000"), connect)


def _translate(action: Action, max_words: int) -> dict[str, Any]:
    match action.kind:
        case "click" | "double_click" | "long_press" if action.at:
            return {"action_type": TAPS[action.kind], "x": action.at[0], "y": action.at[1]}
        case "swipe" if action.text in OPPOSITE:  # Its own `swipe` starts at the edge, as a system gesture does.
            return {"action_type": "scroll", "direction": OPPOSITE[action.text]}
        case "drag" if action.at and action.to:
            heading = heading_of(action.to[0] - action.at[0], action.to[1] - action.at[1])
            return {"action_type": "scroll", "direction": OPPOSITE[heading]}
        case "type":
            text = _to_ascii(action.text)
            if len(text) > LONGEST_TEXT or len(re.split(r"\s", text)) > max_words:
                raise Refused(f"type at most {max_words} words and {LONGEST_TEXT} characters at a time")
            return {"action_type": "input_text", "text": text}
        case "button" if action.text in BUTTONS:
            return {"action_type": BUTTONS[action.text]}
        case "open" if APP_NAME.fullmatch(action.text):
            return {"action_type": "open_app", "app_name": action.text}
        case "wait":
            return {"action_type": "wait"}
    raise Refused(unsupported("phone", action))


def _to_ascii(text: str) -> str:
    """Reduce a text to ASCII. The server does so only after escaping it, which lets a full-width `;` into the shell."""
    return re.sub(r"[^ -~\n]", "", unicodedata.normalize("NFKD", text.replace("\t", " ")))


def _decode_screen(reply: bytes) -> Screen:
    """Convert rows of RGB triples in JSON to a screen. A JSON parser would make three million objects of them."""
    text = reply.translate(None, b" \n").removeprefix(b'{"pixels":').removesuffix(b"}")
    try:
        values = np.fromstring(text.translate(None, b"[]"), np.uint8, sep=",")
        rows = text.count(b"]]")
        columns = text[: text.find(b"]]")].count(b"[") - 2
        pixels = values.reshape(rows, columns, 3)
    except ValueError:
        raise Fault("device", f"the screenshot is no list of pixels: it begins with {reply[:80]!r}") from None
    if not pixels.size:
        raise Fault("device", "the screenshot is empty")
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=3)
    height, width, _ = pixels.shape
    return Screen(png.getvalue(), width, height, status_bar=round(height * STATUS_BAR_SHARE))


BACK_END = DeviceBackEnd(source)
