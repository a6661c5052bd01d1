"""One question of a benchmark, and one model's reply to it."""

from dataclasses import dataclass, field

from clawtree.gui_agent.coordinates import Size, Spot

Box = tuple[float, float, float, float]
_EDGE = 1e-9
"""A point on an edge is inside, whatever the last bit of its product."""


@dataclass(frozen=True)
class Target:
    """The right answer to an item: a region of the screen, a refusal, or an action."""

    kind: str
    """`box`, `polygon`, `refusal`, or one of AndroidControl's actions."""
    numbers: tuple[float, ...] = ()
    """A box's edges, a polygon's vertices, or an action's point, in pixels."""
    text: str = ""
    """An action's text, app, button or direction."""
    boxes: tuple[Box, ...] = ()
    """Where else a click is right."""
    screen: Size | None = None
    """What an action's pixels are measured on, if that is not its screenshot."""

    @property
    def vertices(self) -> list[Spot]:
        return list(zip(self.numbers[::2], self.numbers[1::2], strict=True))


@dataclass(frozen=True)
class Item:
    """One question of a benchmark: an instruction on a screenshot, and its target."""

    id: str
    instruction: str
    image: str
    size: Size
    target: Target
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    system: str | None = None
    """The system prompt that ClawGUI's data files carry."""

    @property
    def key(self) -> tuple[str, str, str]:
        """The item's identity. An id alone can recur in another file of the same benchmark."""
        return self.id, self.image, self.instruction


@dataclass(frozen=True)
class Zoomed:
    """A second request, on a crop of the screenshot, and its reply."""

    box: tuple[int, int, int, int]
    size: Size
    """The crop's size, after any enlargement."""
    reply: str


@dataclass(frozen=True)
class Answer:
    """What a model gave for one item, or why it gave nothing."""

    reply: str | tuple[float, ...] | None = None
    """The model's text, or its numbers as fractions of the screen, as ClawGUI stores for GUI-G2 and UI-Venus."""
    zoomed: Zoomed | None = None
    error: str = ""


def in_box(point: Spot, box: tuple[float, ...]) -> bool:
    return all(box[axis] - _EDGE <= point[axis] <= box[axis + 2] + _EDGE for axis in (0, 1))


def in_polygon(point: Spot, vertices: list[Spot]) -> bool:
    """Return whether a point is inside: a ray from it to the right then crosses an odd number of edges."""
    x, y = point
    edges = zip(vertices, [vertices[-1], *vertices[:-1]], strict=True)
    crossed = [(ay > y) != (by > y) and x < ax + (bx - ax) * (y - ay) / (by - ay) for (ax, ay), (bx, by) in edges]
    return sum(crossed) % 2 == 1
