"""A phone's UI tree: the labels in it, and a digest of it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from clawtree.core.devices import Element
from clawtree.core.errors import Fault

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
