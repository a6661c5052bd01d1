"""GiGPO's anchors: keys that are equal for the steps of a group that began on the same screen.

A device that reports its state supplies the anchor. For any other, the anchor is a perceptual hash: the mean colours of
a 32 x 32 grid below the status bar. Two such screens match when no cell differs by more than 6 of 255. That forgives a
clock, a thin caret and compression noise, and tells apart a switch, a changed word or a scroll. One changed character
on a large screen may go unseen.
"""

import base64
import zlib

import numpy as np
from PIL import Image

from clawtree.core.devices import Screen
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Group
from clawtree.gui_agent.screenshots import below_status_bar

CELLS = 32
"""The number of cells along each side of the grid."""
TOLERANCE = 6
"""How far a cell's mean colour may differ, out of 255, between screens that match."""
_PERCEPTUAL_PREFIX = "look:"
"""The mark of a perceptual hash in stored rollouts."""


def anchor_of(screen: Screen) -> str:
    """Return the screen's state if the device reports one, and otherwise its perceptual hash."""
    if screen.state:
        return screen.state
    try:
        image = below_status_bar(screen.png, screen.status_bar)
    except (OSError, SyntaxError) as error:
        raise Fault("device", f"its screenshot cannot be decoded: {error}") from None
    cells = image.resize((CELLS, CELLS), Image.Resampling.BOX).tobytes()
    return _PERCEPTUAL_PREFIX + base64.b64encode(zlib.compress(cells)).decode()


def merge_perceptual_matches(group: Group) -> None:
    """Give each screen the anchor of the first one in the group that it matches.

    Rounding the hash would not do, since noise would cross the rounding's thresholds.
    """
    distinct: dict[str, np.ndarray] = {}
    for rollout in group:
        for call in rollout.calls:
            if not call.anchor.startswith(_PERCEPTUAL_PREFIX):
                continue
            cells = _cells_of(call.anchor)
            matches = (anchor for anchor, other in distinct.items() if np.abs(other - cells).max() <= TOLERANCE)
            call.anchor = next(matches, call.anchor)
            distinct.setdefault(call.anchor, cells)


def _cells_of(anchor: str) -> np.ndarray:
    packed = base64.b64decode(anchor.removeprefix(_PERCEPTUAL_PREFIX))
    return np.frombuffer(zlib.decompress(packed), np.uint8).astype(np.int16)
