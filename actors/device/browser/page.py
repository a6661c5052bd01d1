"""Actions and screenshots on one browser context, whatever its pages are."""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from clawtree.actors.device.browser import scripts
from clawtree.actors.device.browser.chromium import Chromium, first_line
from clawtree.actors.device.keys import key_names
from clawtree.actors.device.refusals import POINTS, pointer_refusal, unsupported
from clawtree.actors.device.settings import DeviceSettings
from clawtree.core.devices import Action, Effect, Element, Point, Screen
from clawtree.core.errors import ClawtreeError, Fault
from clawtree.core.reading.fields import encodable
from clawtree.gui_agent.coordinates import Size

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Dialog, Page

_SWIPES = {"up": (0, 0.6), "down": (0, -0.6), "left": (0.6, 0), "right": (-0.6, 0)}
_MAX_KEYSTROKES = 200
DECLINING = ContextVar("declining", default=False)
"""While this is set, newly opened pages have their `confirm` and `prompt` dialogs dismissed, and not accepted."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


class PageDriver:
    """The mouse, keyboard and screen of one browser context. `page` is its newest tab.

    Each method has a deadline, and a page that hangs or crashes is a `Fault`. Screenshots have one pixel per CSS pixel,
    with no caret or animation, so equal states give equal files.
    """

    def __init__(self, context: "BrowserContext", page: "Page", size: Size, settings: DeviceSettings) -> None:
        self.context = context
        self.size = size
        self.settle_s = settings.settle_s or 0.0
        self.broken = False
        self.touch = False
        """Whether a drag scrolls, as a finger does."""
        self.keystrokes = True
        """Whether text is typed key by key. If not, it arrives at once, as from a phone's keyboard."""
        self.navigating = False
        """Whether a `goto` is in progress."""
        self._first_page = page
        self._declines = DECLINING.get()
        self._declined_note = ""
        self._timeout_s = settings.timeout_s

    @classmethod
    async def open(cls, chromium: Chromium, size: Size, settings: DeviceSettings, **options: Any) -> Self:
        """Open a context with Playwright's `options`, and one page in it."""
        fixed = {"locale": "en-US", "timezone_id": "UTC", "reduced_motion": "reduce", "accept_downloads": False}
        context = await chromium.new_context(viewport={"width": size[0], "height": size[1]}, **fixed | options)
        try:
            async with _deadline("opening a page", settings.timeout_s):
                context.set_default_timeout(0)
                await context.add_init_script(scripts.STILL)
                driver = cls(context, await context.new_page(), size, settings)
                context.on("dialog", driver._answer_dialog)
                return driver
        except BaseException:
            await _close(context)
            raise

    @property
    def page(self) -> "Page":
        return (self.context.pages or [self._first_page])[-1]

    @asynccontextmanager
    async def guarded(self, doing: str) -> AsyncIterator[None]:
        """Give the enclosed Playwright calls a deadline, and mark the driver as broken if they fail."""
        try:
            async with _deadline(doing, self._timeout_s):
                yield
        except (Fault, asyncio.CancelledError):
            self.broken = True
            raise

    async def evaluate(self, script: str, argument: object = None) -> Any:
        async with self.guarded("reading the page"):
            return await self._retry_across_loads(lambda: self.page.evaluate(script, argument))

    async def goto(self, url: str) -> None:
        self.navigating = True
        try:
            async with self.guarded(f"loading {url}"):
                await self.page.goto(url)
        finally:
            self.navigating = False

    async def screen(self, state: object = None, app: str = "") -> Screen:
        """Take a screenshot. Its digest covers `state`, and the page's address, text, scrolling, focus and fields."""
        view = await self.evaluate(scripts.VIEW)
        async with self.guarded("a screenshot"):
            png = await self.page.screenshot(scale="css", animations="disabled", caret="initial")
        return Screen(png, *self.size, state=_digest(state, view), app=app)

    async def elements(self) -> list[Element]:
        return [Element(encodable(text), tuple(box)) for text, box in await self.evaluate(scripts.ELEMENTS)]

    async def healthy(self) -> bool:
        with suppress(Fault):
            return not self.broken and await self.evaluate("1") == 1
        return False

    async def act(self, action: Action) -> Effect:
        """Carry out a pointer or keyboard action, a `wait`, or the button `enter` or `back`."""
        if refused := self._refusal(action):
            return Effect(refused=refused)
        async with self.guarded(f"the action {action.kind}"):
            await self._perform(action)
        await self.settle()
        declined = self._declined_note
        self._declined_note = ""
        return Effect(reply=declined)

    async def settle(self) -> None:
        await asyncio.sleep(self.settle_s)
        await self.evaluate(scripts.PAINTED)

    async def close(self) -> None:
        self.broken = True
        await _close(self.context)

    async def _answer_dialog(self, dialog: "Dialog") -> None:
        declines = self._declines and dialog.type in ("confirm", "prompt")
        if declines:
            question = encodable(dialog.message[:200])
            self._declined_note = (
                f"The page asked {question!r} in a dialog, which was cancelled. The user must do that step."
            )
        with suppress(Exception):
            await (dialog.dismiss() if declines else dialog.accept())

    def _refusal(self, action: Action) -> str:
        match action.kind:
            case "swipe":
                known = action.text in _SWIPES
            case "keys":
                known = bool(key_names(action.text))
            case "button":
                known = action.text in ("enter", "back")
            case _:
                known = action.kind in (*POINTS, "type", "wait")
        if not known:
            return unsupported("browser", action)
        return pointer_refusal(action, self.size)

    async def _perform(self, action: Action) -> None:
        mouse = self.page.mouse
        keyboard = self.page.keyboard
        at = action.at or (self.size[0] // 2, self.size[1] // 2)
        match action.kind:
            case "click":
                await mouse.click(*at)
            case "double_click":
                await mouse.dblclick(*at)
            case "right_click":
                await mouse.click(*at, button="right")
            case "long_press":
                await mouse.click(*at, delay=800)
            case "drag":
                await self._drag(at, action.to or at)
            case "swipe":
                across, down = _SWIPES[action.text]
                if not await self.page.evaluate(scripts.SCROLL, [*at, across, down, True]):
                    await mouse.move(*at)
                    await mouse.wheel(across * self.size[0], down * self.size[1])
            case "type":
                await self._type(encodable(action.text))
            case "keys":
                await keyboard.press("+".join(key_names(action.text)))
            case "button" if action.text == "enter":
                await keyboard.press("Enter")
            case "button" if len(self.context.pages) > 1 and await self.page.evaluate("history.length") == 1:
                await self.page.close()
            case "button":
                await self.page.evaluate("() => { if (navigation.canGoBack || history.length > 2) history.back() }")
            case "wait":
                await asyncio.sleep(1)

    async def _drag(self, at: Point, to: Point) -> None:
        across = at[0] - to[0]
        down = at[1] - to[1]
        along = (across, 0) if abs(across) > abs(down) else (0, down)
        if self.touch and await self.page.evaluate(scripts.SCROLL, [*at, *along, False]):
            return
        await self.page.mouse.move(*at)
        await self.page.mouse.down()
        await self.page.mouse.move(*to, steps=8)
        await self.page.mouse.up()

    async def _type(self, text: str) -> None:
        keyboard = self.page.keyboard
        write = keyboard.type if self.keystrokes and len(text) <= _MAX_KEYSTROKES else keyboard.insert_text
        for number, line in enumerate(re.split(r"\r?\n", text, maxsplit=_MAX_KEYSTROKES)):
            if number:
                await keyboard.press("Enter")
            if line:
                await write(line)

    async def _retry_across_loads(self, call: Callable[[], Any]) -> Any:
        """Make a call, and repeat it if a navigation that an action started takes the document away."""
        from playwright.async_api import Error

        while True:
            page = self.page
            try:
                return await call()
            except Error as error:
                if "context was destroyed" not in error.message and page is self.page:
                    raise
                await self.page.wait_for_load_state("domcontentloaded")


@asynccontextmanager
async def _deadline(doing: str, timeout_s: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        raise Fault("device", f"the page hangs: {doing} took over {timeout_s:g} s") from None
    except ClawtreeError:
        raise
    except Exception as error:  # Playwright raises a bare Exception when its driver has gone.
        raise Fault("device", f"{doing} failed: {first_line(error)}") from None


async def _close(context: "BrowserContext") -> None:
    with suppress(Exception):
        await asyncio.wait_for(context.close(), 30)
