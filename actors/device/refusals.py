"""Actions that a device does not take. They are the agent's mistakes, and never faults."""

from clawtree.core.devices import Action

POINTS = {"click": 1, "double_click": 1, "right_click": 1, "long_press": 1, "drag": 2}
"""The number of points that each pointer action needs."""


class Refused(Exception):
    """An action that the device does not take. The message is for the agent, and becomes `Effect.refused`."""


def unsupported(device: str, action: Action) -> str:
    """Return the refusal for an action that this kind of device lacks."""
    return f"this {device} has no `{action.kind}` {action.text[:40]}".strip()


def pointer_refusal(action: Action, size: tuple[int, int]) -> str:
    """Return why an action's points are missing or off the screen, or "" if they are fine."""
    needed = (action.at, action.to)[: POINTS.get(action.kind, 0)]
    if not all(needed):
        return f"{action.kind} lacks a point"
    for x, y in filter(None, (action.at, action.to)):
        if not (0 <= x < size[0] and 0 <= y < size[1]):
            return f"({x}, {y}) is outside the screen"
    return ""
