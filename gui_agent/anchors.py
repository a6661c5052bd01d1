"""What is made of a screenshot: an anchor for GiGPO, or a blank in its place."""

import base64
import functools
import io
import zlib

import numpy as np
from PIL import Image

from clawtree.core.devices import Screen
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import Group
from clawtree.gui_agent.screenshots import below_status_bar

CELLS = 32
"""Along each side of the grid."""
TOLERANCE = 6
"""How far a cell's mean colour may differ, of 255, between screens that look alike."""
_LOOK = "look:"


def anchor_of(screen: Screen) -> str:
    """Its state, or else a perceptual hash: the mean colours of a grid over all but the status bar."""
    if screen.state:
        return screen.state
    try:
        image = below_status_bar(screen.png, screen.status_bar)
    except (OSError, SyntaxError) as error:
        raise Fault("device", f"its screenshot cannot be decoded: {error}") from None
    cells = image.resize((CELLS, CELLS), Image.Resampling.BOX).tobytes()
    return _LOOK + base64.b64encode(zlib.compress(cells)).decode()


def merge_perceptual_matches(group: Group) -> None:
    """Give near-equal screens the anchor of the first of them. Rounding could not: noise would cross its thresholds."""
    firsts: dict[str, np.ndarray] = {}
    for call in (call for rollout in group for call in rollout.calls if call.anchor.startswith(_LOOK)):
        packed = base64.b64decode(call.anchor.removeprefix(_LOOK))
        cells = np.frombuffer(zlib.decompress(packed), np.uint8).astype(np.int16)
        alike = (anchor for anchor, own in firsts.items() if np.abs(own - cells).max() <= TOLERANCE)
        call.anchor = next(alike, call.anchor)
        firsts.setdefault(call.anchor, cells)


def blanked(screen: Screen) -> Screen:
    """It tells nothing but its size."""
    return Screen(_white(screen.width, screen.height), screen.width, screen.height)


@functools.lru_cache(maxsize=8)
def _white(width: int, height: int) -> bytes:
    Image.new("RGB", (width, height), "white").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
