"""A cache of a phone's UI trees, which take seconds to read."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable

from cachetools import FIFOCache

from clawtree.actors.device.phone.trees import Tree
from clawtree.actors.device.screenshots import png_size
from clawtree.core.errors import Fault
from clawtree.gui_agent.screenshots import below_status_bar

STATE_TIMEOUT_S = 8
"""The limit for reading a tree. A screen that never comes to rest, as under a video, gives none."""
SCREENS_AFTER_FAILURE = 3
"""The number of new screens whose trees are not tried after a failure."""
REMEMBERED_SCREENS = 4096

log = logging.getLogger(__name__)


class TreeCache:
    """The states of the screens that a phone has shown.

    A tree is read only for a screen whose pixels below the status bar are new to this phone. A screen without a state
    gets a perceptual hash as its anchor.
    """

    def __init__(
        self, read: Callable[[float | None], Awaitable[Tree]], screenshot: Callable[[], Awaitable[bytes]]
    ) -> None:
        self._read = read
        self._screenshot = screenshot
        self._states: FIFOCache[str, str] = FIFOCache(REMEMBERED_SCREENS)
        """The tree's digest for each screen that was seen at rest, by its app and pixel digest."""
        self._latest: tuple[Tree, str, int] | None = None
        self._screens_to_skip = 0

    def invalidate(self) -> None:
        """Forget the latest tree, after something that may have changed the screen."""
        self._latest = None

    async def state(self, png: bytes, status_bar: int, app: str) -> tuple[bytes, str]:
        """Return a screenshot and its state, which may be empty.

        After the slow read of a tree, the screenshot is a newer one.
        """
        before = await _pixel_digest(png, status_bar)
        if known := self._states.get(app + before):
            return png, known
        if self._screens_to_skip:
            self._screens_to_skip -= 1
            return png, ""
        try:
            tree = await self._read(STATE_TIMEOUT_S)
        except Fault:  # If the phone itself is gone, the screenshot says so.
            log.debug("No UI tree could be read; the next %d new screens get no state", SCREENS_AFTER_FAILURE)
            self._screens_to_skip = SCREENS_AFTER_FAILURE
            return await self._screenshot(), ""
        png = await self._screenshot()
        if await _pixel_digest(png, status_bar) == before:
            self._latest = tree, before, status_bar
            self._states[app + before] = tree.digest()
        return png, tree.digest()

    async def current(self) -> Tree:
        """Return the tree of the present screen, which is the latest one if the pixels have not changed."""
        if self._latest:
            tree, pixels_then, status_bar = self._latest
            if await _pixel_digest(await self._screenshot(), status_bar) == pixels_then:
                return tree
        return await self._read(None)


async def _pixel_digest(png: bytes, status_bar: int) -> str:
    width, _ = png_size(png)

    def digest() -> str:
        try:
            pixels = below_status_bar(png, status_bar).tobytes()
        except OSError as error:
            raise Fault("device", f"the screenshot cannot be decoded: {error}") from None
        return f"{width}-{hashlib.sha256(pixels).hexdigest()}"

    return await asyncio.to_thread(digest)
