"""Conversions between the coordinates that a model writes and the pixels of a screenshot."""

import math
from dataclasses import dataclass
from typing import Any

from clawtree.core.devices import Point
from clawtree.core.errors import chosen, require
from clawtree.core.reading import fields
from clawtree.core.records.image_layout import fit_to_grid

Size = tuple[int, int]
Spot = tuple[float, float]
"""A point that need not lie on a whole pixel."""
SPACES = ("scaled", "grid", "resized", "pixels")
ROUNDINGS = ("none", "truncate", "nearest")
HEADINGS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
OPPOSITE = {"up": "down", "down": "up", "left": "right", "right": "left"}
"""The scrolling direction for each direction of the finger."""


@dataclass(frozen=True)
class Resize:
    """The rule of Qwen's image processors: sides are multiples of `factor`, and the area is within bounds."""

    factor: int
    min_pixels: int
    max_pixels: int

    def of(self, size: Size) -> Size:
        return fit_to_grid(*size, self.factor, self.min_pixels, self.max_pixels)


@dataclass(frozen=True)
class Coordinates:
    """A model's coordinate space.

    On a screen 400 pixels wide, x=500 in the space `scaled` with divisor 1000 is pixel 200. x=3 in the space `grid`
    with divisor 10 is the centre of the fourth cell, pixel 140.
    """

    space: str = "scaled"
    """`scaled` runs from 0 to `divisor`. `grid` names one of `divisor` cells a side, and means its centre.
    `resized` is in the pixels of the image that the model sees, and `pixels` in those of the screenshot."""
    divisor: int = 1000
    rounding: str = "truncate"
    resize: Resize | None = None

    def seen(self, size: Size) -> Size:
        """Return the size at which the model is shown a screenshot."""
        return self.resize.of(size) if self.resize else size

    def extent(self, size: Size) -> Size:
        """Return the width and height of the screen in the model's coordinates."""
        if self.space in ("scaled", "grid"):
            return self.divisor, self.divisor
        return self.seen(size) if self.space == "resized" else size

    def to_pixels(self, spot: Spot, size: Size) -> Spot:
        """Convert a point in the model's coordinates to the screenshot's pixels."""
        x, y = spot
        if self.space != "pixels":
            to_centre = 0.5 if self.space == "grid" else 0
            width, height = self.extent(size)
            x = (x + to_centre) / width * size[0]
            y = (y + to_centre) / height * size[1]
        if self.rounding == "none":
            return x, y
        if self.rounding == "truncate":
            return int(x), int(y)
        return round(x), round(y)

    def from_pixels(self, point: Spot, size: Size) -> tuple[int, int]:
        """Return the whole coordinates of the model's that come nearest to a pixel's centre."""
        width, height = self.extent(size)
        x = (point[0] + 0.5) / size[0] * width
        y = (point[1] + 0.5) / size[1] * height
        if self.space == "grid" or (width, height) == size:
            return math.floor(x), math.floor(y)
        return round(x), round(y)


def swipe_end(start: Point, direction: str, size: Size) -> Point:
    """Return where a swipe ends: a third of the screen away from its start, or at the screen's edge."""
    x, y = (
        min(max(value + sign * (side // 3), 0), side - 1)
        for value, sign, side in zip(start, HEADINGS[direction], size, strict=True)
    )
    return x, y


def heading_of(across: float, down: float) -> str:
    """Return the direction in which a stroke mostly goes."""
    if abs(across) > abs(down):
        return "right" if across > 0 else "left"
    return "down" if down > 0 else "up"


def read_coordinates(where: object, coordinates: Any, resize: Any) -> Coordinates:
    """Check the `coordinates` and `resize` tables of a profile file."""
    given = fields.strict_table(where, "`coordinates`", coordinates, ("space", "divisor", "rounding"))
    space = chosen(f"{where}: space", str(given.get("space", "scaled")), SPACES)
    rounding = chosen(f"{where}: rounding", str(given.get("rounding", "truncate")), ROUNDINGS)
    rule = _read_resize(where, resize)
    require(rule or space != "resized", f"{where}: the space `resized` needs a rule; add `resize`")
    return Coordinates(space, fields.count(where, given, "divisor", 1000), rounding, rule)


def _read_resize(where: object, resize: Any) -> Resize | None:
    names = ("factor", "min_pixels", "max_pixels")
    given = fields.strict_table(where, "`resize`", resize, names)
    if not given:
        return None
    require(len(given) == len(names), f"{where}: `resize` is incomplete; give {', '.join(names)}")
    rule = Resize(*(fields.count(where, given, name, 1) for name in names))
    require(rule.min_pixels <= rule.max_pixels, f"{where}: min_pixels is above max_pixels; correct one")
    return rule
