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
    """One widget of a UI tree. Its `traits` count only towards the digest."""

    labels: Sequence[str]
    box: Sequence[float]
    """Left, top, right and bottom, in touch units."""
    traits: Sequence[object] = ()


@dataclass(frozen=True)
class Tree:
    """A UI tree, flattened to a list of its widgets."""

    nodes: Sequence[Node]

    def elements(self, scale: float) -> list[Element]:
        """Return the labelled widgets, in pixels. `scale` is the number of touch units in a pixel."""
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
    """Return the four numbers of `[LEFT,TOP][RIGHT,BOTTOM]`, or zeros if it is malformed."""
    edges = [int(edge) for edge in re.findall(r"-?\d+", bounds)]
    return edges if len(edges) == 4 else [0, 0, 0, 0]


def android_tree(dump: str) -> Tree:
    """Parse what uiautomator writes, which may include characters that XML forbids."""
    start = max(dump.find("<hierarchy"), 0)
    end = dump.rfind(">") + 1
    xml = re.sub(r"&#\d+;|[\x00-\x08\x0b\x0c\x0e-\x1f]", _xml_safe, dump[start:end])
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        raise Fault("device", f"the phone gave no UI tree: {dump.strip()[:200]!r}") from None
    nodes = []
    for node in root.iter("node"):
        labels = [node.get("text", ""), node.get("content-desc", "")]
        traits = [node.get(name) for name in _ANDROID_TRAITS]
        nodes.append(Node(labels, corners(node.get("bounds", "")), traits))
    return Tree(nodes)


def _xml_safe(match: re.Match[str]) -> str:
    code = int(match[0][2:-1] or 0)
    return match[0] if code in (9, 10, 13) or 32 <= code < 0xD800 or 0xFFFF < code <= 0x10FFFF else " "
