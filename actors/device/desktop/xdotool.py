"""Translating actions into xdotool's arguments."""

import re

from clawtree.actors.device.desktop.display import SIZE
from clawtree.actors.device.keys import key_names
from clawtree.actors.device.refusals import pointer_refusal, unsupported
from clawtree.core.devices import Action

_WHEEL = {"down": 4, "up": 5, "right": 6, "left": 7}
_MAX_TYPED = 4000
_MAX_NON_ASCII = 600
"""Characters beyond ASCII have a lower limit, since every 60 of them take up to a second."""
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
    """Return why the desktop does not take an action, or "" if it does."""
    if len(action.text) > _MAX_TYPED or sum(not letter.isascii() for letter in action.text) > _MAX_NON_ASCII:
        return "the text is too long"
    known = action.kind in ("type", "wait") or xdotool_words(action)
    return pointer_refusal(action, SIZE) or ("" if known else unsupported("desktop", action))


def xdotool_words(action: Action) -> list[object]:
    """Return xdotool's arguments for a pointer action or a chord, and an empty list for any other action."""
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
