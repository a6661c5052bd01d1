"""AndroidWorld's HTTP server, `server/android_server.py`, which holds one emulator."""

import asyncio
import io
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import numpy as np
import orjson
from PIL import Image

from clawtree.actors.device.benchmarks.driven import outcome_of
from clawtree.actors.device.benchmarks.sources import AddressedSource, server_urls
from clawtree.actors.device.keyboard_mouse import pointer_refusal
from clawtree.actors.device.phone.device import Refused
from clawtree.actors.device.pool import TASK_TIMEOUTS
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, DeviceSource, DeviceTask, Effect, Element, Outcome, Screen
from clawtree.core.errors import Fault

SETTLE_S = 2
STATUS_BAR_SHARE = 0.055
LONGEST_TEXT = 1000
WORDS_PER_S = 1
"""The server calls adb once for each word, and once for each space."""
TAPS = {"click": "click", "double_click": "double_tap", "long_press": "long_press"}
BUTTONS = {"back": "navigate_back", "home": "navigate_home", "enter": "keyboard_enter"}
SCROLLS = {"up": "down", "down": "up", "left": "right", "right": "left"}
"""Its `swipe` starts at the screen's edge, where Android takes it for a system gesture."""
APP_NAME = re.compile(r"\w[\w ]{0,99}|\w[\w.]{0,99}", re.ASCII)
"""The server hands an unknown name to `monkey` in the phone's shell, where `PACKAGE 999` means 999 random events."""
INERT_IN_QUOTES = str.maketrans('"`', "''", "$\\")
"""It hands an answer to that shell too, between double quotes."""


class AndroidWorld:
    def __init__(self, url: str, settings: DeviceSettings) -> None:
        self._url, self._timeout_s = url, settings.timeout_s
        self._settle_s = SETTLE_S if settings.settle_s is None else settings.settle_s
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        self._task: dict[str, Any] = {}
        self._size: tuple[int, int] | None = None

    async def reset(self, task: DeviceTask) -> str:
        await self._tear_down()
        # New task objects, also because one that a killed run left initialised would refuse to start.
        await self._request("GET", "/suite/reinitialize", TASK_TIMEOUTS, n_task_combinations=1, seed=task.setup["seed"])
        self._task = {"task_type": task.setup["task"], "task_idx": 0}
        await self._request("POST", "/task/initialize", TASK_TIMEOUTS, **self._task)
        await self._request("POST", "/reset", TASK_TIMEOUTS, go_home="true")
        await asyncio.sleep(self._settle_s)
        return self._field(await self._request("GET", "/task/goal", **self._task), "goal")

    async def observe(self) -> Screen:
        screen = await asyncio.to_thread(_screen, await self._request("GET", "/screenshot", wait_to_stabilize="false"))
        self._size = screen.width, screen.height
        return screen

    async def act(self, action: Action) -> Effect:
        if self._size and (refused := pointer_refusal(action, self._size)):
            return Effect(refused=refused)
        try:
            await self._request("POST", "/execute_action", body=_translate(action, int(WORDS_PER_S * self._timeout_s)))
        except Refused as refusal:
            return Effect(refused=str(refusal))
        except Fault as fault:
            if action.kind != "open" or "status 500" not in fault.detail:
                raise
            await self.observe()
            return Effect(refused=f"no app is called {action.text!r}")
        await asyncio.sleep(self._settle_s)
        return Effect()

    async def health(self) -> bool:
        with suppress(Fault):
            return self._field(await self._request("GET", "/health"), "status") == "success"
        return False

    async def score(self, ending: Action | None) -> Outcome | None:
        if ending and ending.kind == "answer":
            answer = _plain(ending.text).translate(INERT_IN_QUOTES)[:LONGEST_TEXT]
            await self._request("POST", "/execute_action", body={"action_type": "answer", "text": answer})
        reply = await self._request("GET", "/task/score", TASK_TIMEOUTS, **self._task)
        state = outcome_of({"score": self._field(reply, "score")}).score
        if ending:
            return Outcome(state, {"state": state})
        return Outcome(0.0, {"state": state}, "AndroidWorld counts only episodes that the agent ends")

    async def elements(self) -> Sequence[Element]:
        return ()

    async def solve(self) -> Sequence[Action] | None:
        return None

    async def close(self) -> None:
        try:
            with suppress(Fault):
                await self._tear_down()
        finally:
            await self._session.close()

    async def _tear_down(self) -> None:
        task, self._task = self._task, {}
        if task:
            await self._request("POST", "/task/tear_down", **task)

    async def _request(self, method: str, route: str, timeouts: int = 1, body: object = None, **query: Any) -> bytes:
        timeout = aiohttp.ClientTimeout(total=timeouts * self._timeout_s)
        try:
            async with self._session.request(
                method, self._url + route, params=query, json=body, timeout=timeout, allow_redirects=False
            ) as response:
                data = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault("device", f"{self._url}{route} gave no reply: {str(error) or 'it took too long'}") from None
        if response.status != 200:
            raise Fault("device", f"{self._url}{route} gave status {response.status}: {data[:200]!r}")
        return data

    def _field(self, reply: bytes, name: str) -> Any:
        try:
            return orjson.loads(reply)[name]
        except (ValueError, KeyError, TypeError):
            raise Fault("device", f"{self._url} gave no `{name}`, but {reply[:200]!r}") from None


def source(settings: DeviceSettings) -> DeviceSource:
    urls = server_urls(settings, "AndroidWorld's server", "http://127.0.0.1:5000")
    return AddressedSource(settings, urls, lambda url: AndroidWorld(url, settings))


def _translate(action: Action, most_words: int) -> dict[str, Any]:
    match action.kind:
        case "click" | "double_click" | "long_press" if action.at:
            return {"action_type": TAPS[action.kind], "x": action.at[0], "y": action.at[1]}
        case "swipe" if action.text in SCROLLS:
            return {"action_type": "scroll", "direction": SCROLLS[action.text]}
        case "drag" if action.at and action.to:
            dx, dy = action.to[0] - action.at[0], action.to[1] - action.at[1]
            heading = ("right" if dx > 0 else "left") if abs(dx) > abs(dy) else ("down" if dy > 0 else "up")
            return {"action_type": "scroll", "direction": SCROLLS[heading]}
        case "type":
            text = _plain(action.text)
            if len(text) > LONGEST_TEXT or len(re.split(r"\s", text)) > most_words:
                raise Refused(f"type at most {most_words} words and {LONGEST_TEXT} characters at a time")
            return {"action_type": "input_text", "text": text}
        case "button" if action.text in BUTTONS:
            return {"action_type": BUTTONS[action.text]}
        case "open" if APP_NAME.fullmatch(action.text):
            return {"action_type": "open_app", "app_name": action.text}
        case "wait":
            return {"action_type": "wait"}
    raise Refused(f"this phone has no `{action.kind}` {action.text[:40]}".strip())


def _plain(text: str) -> str:
    """The server reduces text to ASCII after it has escaped it for the shell, so a full-width `;` would get through."""
    return re.sub(r"[^ -~\n]", "", unicodedata.normalize("NFKD", text.replace("\t", " ")))


def _screen(reply: bytes) -> Screen:
    """The reply is rows of RGB triples in JSON. A JSON parser would make three million objects of it."""
    text = reply.translate(None, b" \n").removeprefix(b'{"pixels":').removesuffix(b"}")
    try:
        values = np.fromstring(text.translate(None, b"[]"), np.uint8, sep=",")
        pixels = values.reshape(text.count(b"]]"), text[: text.find(b"]]")].count(b"[") - 2, 3)
    except ValueError:
        raise Fault("device", f"the screenshot is no list of pixels: it begins with {reply[:80]!r}") from None
    if not pixels.size:
        raise Fault("device", "the screenshot is empty")
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=3)
    height, width, _ = pixels.shape
    return Screen(png.getvalue(), width, height, status_bar=round(height * STATUS_BAR_SHARE))
