"""The keys of a chord, for a browser or a desktop."""

import re

_LONGEST_CHORD = 6
_NAMED = ("Alt", "Shift", "Enter", "Escape", "Tab", "Space", "Backspace", "Delete", "Insert", "Home", "End")
_ARROWS = ("ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight")
_KEYS = {
    **dict.fromkeys(("ctrl", "control", "cmd", "command", "meta", "super", "win"), "ControlOrMeta"),
    **{name.lower(): name for name in (*_NAMED, *_ARROWS, "PageUp", "PageDown")},
    **{name.removeprefix("Arrow").lower(): name for name in _ARROWS},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    **{chr(code): chr(code) for code in range(33, 127)},
    "return": "Enter",
    "esc": "Escape",
    "del": "Delete",
    "option": "Alt",
    "pgup": "PageUp",
    "pgdn": "PageDown",
    "plus": "+",
}


def key_names(chord: str) -> list[str]:
    """Return a chord's keys in Playwright's spelling, or an empty list if one is unknown or there are too many."""
    spelt = re.sub(r"(^|\+)\+$", r"\1plus", chord.strip().lower())
    names = re.split(r"\s*\+\s*|\s+", spelt)
    keys = [_KEYS.get(name if len(name) == 1 else name.replace("_", ""), "") for name in names]
    return keys if all(keys) and len(keys) <= _LONGEST_CHORD else []
