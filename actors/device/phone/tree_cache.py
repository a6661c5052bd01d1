"""Reading a phone's UI tree as seldom as will do."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

from clawtree.actors.device.phone.trees import Tree
from clawtree.actors.device.screenshots import png_size
from clawtree.core.errors import Fault
from clawtree.gui_agent.screenshots import below_status_bar

STATE_TIMEOUT_S = 8
"""A screen that never comes to rest has no tree to be had."""
SCREENS_AFTER_FAILURE = 3
REMEMBERED_SCREENS = 4096


class TreeCache:
    def __init__(
        self, read: Callable[[float | None], Awaitable[Tree]], screenshot: Callable[[], Awaitable[bytes]]
    ) -> None:
        self._read, self._screenshot = read, screenshot
        self._states: dict[str, str] = {}
        """By the look of the screens that were seen at rest."""
        self._latest: tuple[Tree, str, int] | None = None
        self._skips = 0

    def outdate(self) -> None:
        self._latest = None

    async def state(self, png: bytes, status_bar: int, app: str) -> tuple[bytes, str]:
        """The screen's state, or nothing. Reading a tree takes so long that a newer screenshot comes with it."""
        before = await _look(png, status_bar)
        if known := self._states.get(app + before):
            return png, known
        if self._skips:
            self._skips -= 1
            return png, ""
        try:
            tree = await self._read(STATE_TIMEOUT_S)
        except Fault:  # If the phone itself is gone, the screenshot says so.
            self._skips = SCREENS_AFTER_FAILURE
            return await self._screenshot(), ""
        png = await self._screenshot()
        if await _look(png, status_bar) == before:
            self._latest = tree, before, status_bar
            self._states[app + before] = tree.digest()
            if len(self._states) > REMEMBERED_SCREENS:
                del self._states[next(iter(self._states))]
        return png, tree.digest()

    async def current(self) -> Tree:
        if self._latest:
            tree, look, status_bar = self._latest
            if await _look(await self._screenshot(), status_bar) == look:
                return tree
        return await self._read(None)


async def _look(png: bytes, status_bar: int) -> str:
    width, _ = png_size(png)

    def digest() -> str:
        try:
            pixels = below_status_bar(png, status_bar).tobytes()
        except OSError as error:
            raise Fault("device", f"the screenshot cannot be decoded: {error}") from None
        return f"{width}-{hashlib.sha256(pixels).hexdigest()}"

    return await asyncio.to_thread(digest)
