"""A second look at the part of the screen around the first answer."""

from dataclasses import replace

from clawtree.grounding.data.items import Zoomed
from clawtree.gui_agent.coordinates import Coordinates, Size, Spot


def crop_around(point: Spot, size: Size, fraction: float) -> tuple[int, int, int, int]:
    """Return the box of a crop around a point. Near an edge the crop moves, and keeps its size."""
    width, height = (max(int(side * fraction), 1) for side in size)
    left = int(min(max(point[0] - width / 2, 0), size[0] - width))
    top = int(min(max(point[1] - height / 2, 0), size[1] - height))
    return left, top, left + width, top + height


def on_whole_screen(spot: Spot, zoomed: Zoomed, coordinates: Coordinates, size: Size) -> Spot:
    """Return a point in a crop as pixels of the whole screenshot. It is rounded once, at the end."""
    inside = replace(coordinates, rounding="none").to_pixels(spot, zoomed.size)
    box = zoomed.box
    x, y = (
        min(max(box[axis] + inside[axis] * (box[axis + 2] - box[axis]) / zoomed.size[axis], 0), size[axis])
        for axis in (0, 1)
    )
    return replace(coordinates, space="pixels").to_pixels((x, y), size)
