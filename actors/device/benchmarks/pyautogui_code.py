"""Desktop guests take one line of Python that uses PyAutoGUI. A model's text enters it only as hexadecimal digits."""

import string

from clawtree.actors.device.refusals import Refused, unsupported
from clawtree.core.devices import Action

NOTCHES = 5
SCROLLS = {"up": ("scroll", -1), "down": ("scroll", 1), "left": ("hscroll", 1), "right": ("hscroll", -1)}
CLICKS = {"click": "click", "double_click": "doubleClick", "right_click": "rightClick"}
TYPABLE = set(string.ascii_letters + string.digits + string.punctuation + " \t\n")
_NAMED_KEYS = (
    "ctrl shift enter tab space esc backspace delete insert capslock printscreen "
    "up down left right home end pageup pagedown alt win fn"
)
KEYS = {
    *_NAMED_KEYS.split(),
    *(f"f{number}" for number in range(1, 21)),
    *(TYPABLE - set(string.whitespace)),
}
ALIASES = {
    "control": "ctrl",
    "return": "enter",
    "escape": "esc",
    "del": "delete",
    "option": "alt",
    "plus": "+",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "minus": "-",
    **dict.fromkeys(("cmd", "command", "meta", "super", "windows"), "win"),
    **{f"arrow{side}": side for side in SCROLLS},
}
MAC_KEYS = {"win": "command", "alt": "option"}


def pyautogui_code(action: Action, size: tuple[int, int], longest_text: int, mac: bool = False) -> str:
    """Return the line of Python that carries out an action. Raises `Refused` for one that a desktop lacks."""
    x, y = map(int, action.at or (size[0] // 2, size[1] // 2))
    move = f"pyautogui.moveTo({x}, {y})"
    match action.kind:
        case "click" | "double_click" | "right_click":
            return f"pyautogui.{CLICKS[action.kind]}({x}, {y})"
        case "long_press":
            return f"{move}; pyautogui.mouseDown(); time.sleep(1); pyautogui.mouseUp()"
        case "drag" if action.to:
            return f"{move}; pyautogui.dragTo({int(action.to[0])}, {int(action.to[1])}, duration=0.5, button='left')"
        case "swipe" if action.text in SCROLLS:
            wheel, sign = SCROLLS[action.text]
            return f"{move}; pyautogui.{wheel}({sign * NOTCHES})"
        case "type":
            return _typing(action.text.replace("\r\n", "\n"), longest_text, mac)
        case "keys":
            return _chord(action.text, mac)
        case "button" if action.text == "enter":
            return "pyautogui.hotkey('enter')"
        case "wait":
            return "time.sleep(1)"
    raise Refused(unsupported("desktop", action))


def _typing(text: str, longest: int, mac: bool) -> str:
    if len(text) > longest:
        raise Refused(f"type at most {longest} characters at a time")
    if mac:
        return f"pyautogui.write({_string_expression(text)})"
    if untypable := set(text) - TYPABLE:
        raise Refused(f"this keyboard cannot type {''.join(sorted(untypable))[:20]!r}")
    # Under X11, PyAutoGUI types `>` for `<`.
    keys = (
        f"pyautogui.hotkey('shift', ',') if key == '<' else pyautogui.write(key) for key in {_string_expression(text)}"
    )
    return f"pyautogui.PAUSE = 0; [{keys}]"


def _chord(chord: str, mac: bool) -> str:
    spelt = chord[:-1] + "plus" if chord.endswith("+") else chord
    keys = []
    for part in spelt.split("+"):
        name = part.strip().lower()
        name = name.replace("_", "") or name
        keys.append(ALIASES.get(name, name))
    if len(keys) > 5 or not KEYS.issuperset(keys):
        raise Refused(f"{chord[:40]!r} is no chord of known keys")
    if mac:
        keys = [MAC_KEYS.get(key, key) for key in keys]
    return f"pyautogui.hotkey(*{_string_expression(' '.join(keys))}.split())"


def _string_expression(text: str) -> str:
    return f"bytes.fromhex('{text.encode(errors='replace').hex()}').decode()"
