"""The rules for which actions wait for the user: those that may pay, send, delete or install.

The screen and the model can each add a reason to ask, and neither can remove one.

A touch waits if:
- a label under it names one of the four effects, or is only a price
- it is an "OK" or "Continue" on a screen that names an effect, or after a touch on one
- it is an "OK" or "Book" beside a price, or a digit of a code
- it follows typing, and lies where a phone's keyboard has its Enter
- it has no label, or it is a double click, whose second touch may land on the next screen

Enter, or a line break in typed text, waits except in a search field on a screen that offers no sending. Typing waits if
the screen asks for a code, or if a space may press a button. Other keys wait, except for moving, selecting, copying,
pasting, undoing, and erasing what was just typed. A swipe or a drag waits if the screen says "slide to pay" or the
like, if it goes sideways, or if it touches a label such as "Trash". A short one counts as a touch. A link that is no
shortcut always waits.

This guards against a mistaken or misled model, and not against a dishonest app. It misses a button whose label hides
what it does, an unlabelled icon inside a labelled row, a letter that an app takes as a shortcut, and unknown words.
"""

import math
from collections.abc import Sequence
from urllib.parse import unquote

from clawtree.assistant.safety import vocabulary
from clawtree.assistant.safety.view import View
from clawtree.core.devices import DIRECTIONS, Action, Element, Point
from clawtree.gui_agent.coordinates import swipe_end

TOUCHES = ("click", "double_click", "right_click", "long_press")
NEAR = 0.015
"""The share of the screen's width by which a touch may miss a control, and still be given to it."""
SLIP = 0.1
"""The share of the screen's width below which a stroke may be taken for a tap."""
ROW = 0.7
"""The share of the screen's width from which an element is a row, which a sideways swipe may delete."""
PANEL = 0.5
"""The share of the screen's area above which a label says nothing about what is under a finger."""
ENTER_KEY = 0.8
"""The share of a phone's width and height beyond which lies its keyboard's Enter, which Android does not label."""
_MOVES = {"tab", "esc", "escape", "up", "down", "left", "right", "pageup", "pagedown"}
_EDITS = {"home", "end", "ctrl+a", "ctrl+c", "ctrl+v", "ctrl+z"}


class Guard:
    """Judges the actions of one task. It follows the keyboard's focus, as far as the actions show it."""

    def __init__(self, trust_unlabelled: bool = False) -> None:
        self._trust_unlabelled = trust_unlabelled
        self._focus = ""
        """The label last touched, until anything may have moved the focus."""
        self._touched: set[str] = set()
        self._typed = False
        self._written: list[str] = []
        """The texts that the agent has typed. A field may show one as its label."""
        self._allowed_effect: str | None = None
        """The effect that the last action was allowed for. A bare "OK" may be what carries it out."""

    def concern(self, action: Action, view: View) -> str | None:
        """Return why the user must be asked before this action, or `None` if it is harmless."""
        return self._own_concern(action, view) or agents_warning(action)

    def passed(self, action: Action, view: View) -> None:
        """Note that an action was taken, which may have moved the focus."""
        if action.kind in TOUCHES and action.at:
            under = _under(action.at, view)
            self._focus = _label(under)
            self._touched = {each.text for each in under}
            self._typed = False
            self._allowed_effect = vocabulary.sensitive_effect(self._focus)
        elif action.kind == "type" and action.text.isprintable():
            self._focus = self._field(view)
            self._typed = True
            self._written += filter(None, [action.text.strip()])
        elif action.kind != "wait" and not (action.kind == "keys" and _chord(action) in {*_EDITS, "backspace"}):
            self._focus = ""
            self._typed = False

    def _own_concern(self, action: Action, view: View) -> str | None:
        if action.kind in TOUCHES and action.at:
            concern = self._touch(action.at, view)
            if not concern and action.kind == "double_click":
                return "its second touch may land on the next screen"
            return concern
        if action.kind in ("swipe", "drag"):
            return self._swipe(action, view)
        if action.kind == "type":
            return self._typing(action.text, view)
        if action.kind == "keys" or (action.kind == "button" and _chord(action) not in ("back", "home", "menu")):
            return self._key(_chord(action), view)
        if action.kind == "link" or (action.kind == "open" and any(mark in action.text for mark in ":/")):
            effect = vocabulary.sensitive_effect(unquote(action.text)) or "do anything"
            return f"a link that is not on the allow list may {effect}"
        return None if action.kind in ("open", "button", "wait") else "it is not known to be harmless"

    def _touch(self, point: Point, view: View) -> str | None:
        under = _under(point, view)
        label = _label(under)
        reached = under if label else _under(point, view, round(NEAR * view.screen.width))
        if concern := _concern_in_labels(reached):
            return concern
        if vocabulary.is_only_a_price(label):
            return f'"{label}" may pay'
        for text in (each.text for each in reached):
            agrees = vocabulary.agrees(text)
            if (agrees or vocabulary.goes_on(text)) and (effect := self._allowed_effect or _effect_on_screen(view)):
                return f'"{text}" may agree to {effect}'
            if agrees and any(vocabulary.has_price(each.text) for each in view.elements):
                return f'"{text}" may agree to pay'
        screen = view.screen
        cornered = screen.status_bar and min(point[0] / screen.width, point[1] / screen.height) > ENTER_KEY
        if cornered and self._typed and not self._in_search(view):
            return "the keyboard's Enter may lie there, which may send or pay"
        if label[:1].isdecimal() and _wants_code(view):
            return "the last digit of a code may pay"
        return None if label or self._trust_unlabelled else "nothing under the touch has a label, so it may do anything"

    def _swipe(self, action: Action, view: View) -> str | None:
        start = action.at or (view.screen.width // 2, view.screen.height // 2)
        end = action.to or start
        direction = action.text.strip().lower()
        if action.kind == "swipe" and direction in DIRECTIONS:
            end = swipe_end(start, direction, (view.screen.width, view.screen.height))
        sideways = abs(end[0] - start[0]) > abs(end[1] - start[1])
        under = _under(start, view)
        stays = action.kind == "drag" and set(under) & set(_under(end, view))
        if (stays or math.dist(start, end) < SLIP * view.screen.width) and (concern := self._touch(start, view)):
            return concern
        if (action.kind == "drag" or sideways) and (concern := _concern_in_labels([*under, *_under(end, view)])):
            return concern
        if concern := _concern_in_labels([each for each in view.elements if vocabulary.asks_to_slide(each.text)]):
            return concern
        # On Android, a row mostly has no label of its own.
        on_row = not self._trust_unlabelled or any(
            each.box[2] - each.box[0] >= ROW * view.screen.width for each in under
        )
        return "a sideways swipe may delete a row" if sideways and on_row else None

    def _typing(self, text: str, view: View) -> str | None:
        if not text.isprintable() and not (text[:-1].isprintable() and text[-1] == "\n" and self._in_search(view)):
            return "a line break or a tab in typed text may send it"
        if _wants_code(view):
            return "a code may pay as soon as it is typed"
        if " " in text and not self._field(view) and (effect := _effect_on_screen(view)):
            return f"the focus is not known, and a space on a button may {effect}"
        return None

    def _key(self, chord: str, view: View) -> str | None:
        if chord in ("enter", "return"):
            return None if self._in_search(view) else "Enter outside a search field may send or pay"
        harmless = chord in _EDITS or chord.removeprefix("shift+") in _MOVES or (chord == "backspace" and self._typed)
        return None if harmless else "these keys may send or delete"

    def _in_search(self, view: View) -> bool:
        """Return whether the focus is in a search field.

        A touch on mere text leaves the focus where it was, so nothing on the screen may offer to send.
        """
        planted = any(vocabulary.is_search(text) and text in self._focus for text in self._written)
        sends = any(vocabulary.sensitive_effect(each.text) == "send" for each in view.elements)
        return vocabulary.is_search(self._field(view)) and not (planted or sends)

    def _field(self, view: View) -> str:
        """Return the focused field's label. It is unknown after a touch on a button, which may lead elsewhere."""
        texts = {each.text for each in view.elements}
        searches = vocabulary.is_search(self._focus) and any(map(vocabulary.is_search, texts))
        return self._focus if not self._allowed_effect and (self._typed or searches or self._touched & texts) else ""


def agents_warning(action: Action) -> str | None:
    """Return the model's own warning about an action, as a reason to ask."""
    return f"the agent warns: {action.warning}" if action.warning else None


def label_at(point: Point, view: View) -> str:
    return _label(_under(point, view))


def _under(point: Point, view: View, margin: int = 0) -> list[Element]:
    """Return the elements under a point, the smallest first."""

    def area(element: Element) -> int:
        return (element.box[2] - element.box[0]) * (element.box[3] - element.box[1])

    def holds(left: int, top: int, right: int, bottom: int) -> bool:
        return left - margin <= point[0] <= right + margin and top - margin <= point[1] <= bottom + margin

    largest = PANEL * view.screen.width * view.screen.height
    found = [each for each in view.elements if holds(*each.box)]
    return sorted((each for each in found if area(each) <= largest or vocabulary.sensitive_effect(each.text)), key=area)


def _label(under: Sequence[Element]) -> str:
    """Return the label of the smallest element. An arrow or an icon font's glyph is no label."""
    own = (each.text for each in under if each.box == under[0].box)
    return " ".join(text for text in own if any(letter.isalnum() for letter in text))


def _concern_in_labels(elements: Sequence[Element]) -> str | None:
    for element in elements:
        if effect := vocabulary.sensitive_effect(element.text):
            return f'"{element.text}" may {effect}'
    return None


def _effect_on_screen(view: View) -> str | None:
    return next(filter(None, (vocabulary.sensitive_effect(each.text) for each in view.elements)), None)


def _wants_code(view: View) -> bool:
    return any(vocabulary.asks_for_code(each.text) for each in view.elements)


def _chord(action: Action) -> str:
    """Return an action's keys in one spelling, such as `ctrl+a`."""
    return action.text.lower().replace(" ", "").replace("_", "").replace("arrow", "").replace("control", "ctrl")
