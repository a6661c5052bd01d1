"""AndroidControl's rules: whether an agent's action is the step that a person took."""

import math

from clawtree.core.devices import Action
from clawtree.grounding.data.items import Target, in_box
from clawtree.gui_agent.coordinates import OPPOSITE, Size, Spot, heading_of

CLICKS = ("click", "long_press")
ACTIONS = (*CLICKS, "type", "open_app", "scroll", "button_press", "wait")
REACH = 0.14
"""The share of the screen's diagonal within which a click is right."""
_NEAREST_BOXES = 5


def as_step(action: Action, size: Size, extent: Size) -> Target | None:
    """Return an action as one of AndroidControl's, or `None` if it has no such action.

    A finger that moves up scrolls down. As in ClawGUI, a drag is measured in the model's own coordinates.
    """
    if action.kind in CLICKS and action.at:
        return Target(action.kind, action.at)
    if action.kind == "drag" and action.at and action.to:
        across, down = ((action.to[axis] - action.at[axis]) * extent[axis] / size[axis] for axis in (0, 1))
        return Target("scroll", text=OPPOSITE[heading_of(across, down)])
    if action.kind == "swipe":
        return Target("scroll", text=OPPOSITE[action.text])
    if action.kind == "button":
        return Target("button_press", text=action.text) if action.text in ("back", "home") else None
    kind = {"type": "type", "open": "open_app", "wait": "wait"}.get(action.kind)
    return Target(kind, text=action.text) if kind else None


def matches(taken: Target, true: Target, size: Size) -> bool:
    """Return whether a step is the true one. `taken` is in the pixels of a screenshot of this size."""
    if taken.kind != true.kind:
        return False
    if true.kind in CLICKS:
        screen = true.screen or size
        x, y = (number * side / own for number, side, own in zip(taken.numbers, screen, size, strict=True))
        return _click_matches((x, y), true, screen)
    if true.kind in ("type", "open_app"):
        return taken.text == true.text or _f1(taken.text, true.text) > 0.5
    return true.kind == "wait" or taken.text == true.text


def _click_matches(point: Spot, true: Target, screen: Size) -> bool:
    """Return whether a click is within `REACH` of the true one, or inside one of the nearest candidate boxes."""

    def distance(box: tuple[float, ...]) -> float:
        return math.hypot(*(((box[axis] + box[axis + 2]) / 2 - point[axis]) / screen[axis] for axis in (0, 1)))

    inside = any(in_box(point, box) for box in sorted(true.boxes, key=distance)[:_NEAREST_BOXES])
    return inside or math.dist(point, true.numbers) <= REACH * math.hypot(*screen)


def _f1(taken: str, true: str) -> float:
    """Return the F1 score of two texts' sets of lower-cased words."""
    ours = set(taken.lower().split())
    theirs = set(true.lower().split())
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)
