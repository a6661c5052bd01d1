"""Actions as xdotool's words."""

import re

from clawtree.actors.device.desktop.display import SIZE
from clawtree.actors.device.keys import key_names
from clawtree.actors.device.refusals import lacking, pointer_refusal
from clawtree.core.devices import Action

_WHEEL = {"down": 4, "up": 5, "right": 6, "left": 7}
_MAX_TYPED, _MAX_UNCOMMON = 4000, 600
"""Letters beyond ASCII take up to a second for every 60."""
_KEYS = {
    "ControlOrMeta": "ctrl",
    "Alt": "alt",
    "Shift": "shift",
    "Enter": "Return",
    "Backspace": "BackSpace",
    "Space": "space",
    "PageUp": "Prior",
    "PageDown": "Next",
}


def refusal(action: Action) -> str:
    if len(action.text) > _MAX_TYPED or sum(not letter.isascii() for letter in action.text) > _MAX_UNCOMMON:
        return "the text is too long"
    known = action.kind in ("type", "wait") or xdotool_words(action)
    return pointer_refusal(action, SIZE) or ("" if known else lacking("desktop", action))


def xdotool_words(action: Action) -> list[object]:
    """Nothing for an action that is not one of the pointer or of single keys."""
    move = ["mousemove", *(action.at or (SIZE[0] // 2, SIZE[1] // 2))]
    match action.kind:
        case "click" | "right_click":
            return [*move, "click", "--delay", 0, 1 if action.kind == "click" else 3]
        case "double_click":
            return [*move, "click", "--repeat", 2, "--delay", 40, 1]
        case "long_press":
            return [*move, "mousedown", 1, "sleep", 0.8, "mouseup", 1]
        case "drag":
            return [*move, "mousedown", 1, "mousemove", *(action.to or ()), "sleep", 0.1, "mouseup", 1]
        case "swipe" if action.text in _WHEEL:
            return [*move, "click", "--repeat", 5, "--delay", 10, _WHEEL[action.text]]
        case "button" if action.text == "enter":
            return ["key", "Return"]
        case "keys" if names := key_names(action.text):
            return ["key", "+".join(map(_symbol, names))]
    return []


def _symbol(name: str) -> str:
    return hex(ord(name)) if len(name) == 1 else _KEYS.get(name, re.sub("^Arrow", "", name))
