"""A phone's UI tree: the labels in it, a digest of it, and reading it as seldom as will do."""

import asyncio
import hashlib
import io
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from PIL import Image

from clawtree.actors.device.screenshots import png_size
from clawtree.core.devices import Element
from clawtree.core.errors import Fault

STATE_TIMEOUT_S = 8
"""A screen that never comes to rest has no tree to be had."""
SCREENS_AFTER_FAILURE = 3
REMEMBERED_SCREENS = 4096
_ANDROID_TRAITS = ("class", "resource-id", "package", "checked", "selected", "enabled", "focused")


@dataclass(frozen=True)
class Node:
    labels: Sequence[str]
    box: Sequence[float]
    """Left, top, right and bottom, in touch units."""
    traits: Sequence[object] = ()


@dataclass(frozen=True)
class Tree:
    nodes: Sequence[Node]

    def elements(self, scale: float) -> list[Element]:
        found = []
        for node in self.nodes:
            left, top, right, bottom = (round(edge / scale) for edge in node.box)
            if left < right and top < bottom:
                found += [Element(label.strip(), (left, top, right, bottom)) for label in node.labels if label.strip()]
        return list(dict.fromkeys(found))

    def digest(self) -> str:
        text = json.dumps([[node.labels, node.box, node.traits] for node in self.nodes])
        return hashlib.sha256(text.encode()).hexdigest()[:32] if self.nodes else ""


def corners(bounds: str) -> list[int]:
    """From `[LEFT,TOP][RIGHT,BOTTOM]`."""
    edges = [int(edge) for edge in re.findall(r"-?\d+", bounds)]
    return edges if len(edges) == 4 else [0, 0, 0, 0]


def android_tree(dump: str) -> Tree:
    """From what uiautomator writes, which includes characters that XML forbids."""
    start, end = dump.find("<hierarchy"), dump.rfind(">") + 1
    try:
        root = ElementTree.fromstring(
            re.sub(r"&#\d+;|[\x00-\x08\x0b\x0c\x0e-\x1f]", _legible, dump[max(start, 0) : end])
        )
    except ElementTree.ParseError:
        raise Fault("device", f"there is no UI tree to be had: {dump.strip()[:200]!r}") from None
    return Tree(
        [
            Node(
                [node.get("text", ""), node.get("content-desc", "")],
                corners(node.get("bounds", "")),
                [node.get(name) for name in _ANDROID_TRAITS],
            )
            for node in root.iter("node")
        ]
    )


def _legible(match: re.Match[str]) -> str:
    code = int(match[0][2:-1] or 0)
    return match[0] if code in (9, 10, 13) or 32 <= code < 0xD800 or 0xFFFF < code <= 0x10FFFF else " "


class Trees:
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
    width, height = png_size(png)

    def digest() -> str:
        try:
            pixels = Image.open(io.BytesIO(png)).crop((0, min(status_bar, height), width, height)).tobytes()
        except OSError as error:
            raise Fault("device", f"the screenshot cannot be decoded: {error}") from None
        return f"{width}-{hashlib.sha256(pixels).hexdigest()}"

    return await asyncio.to_thread(digest)
