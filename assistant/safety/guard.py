"""Which actions wait for the person. The screen and the model can each add a reason to ask, and remove none."""

import math
from collections.abc import Sequence
from urllib.parse import unquote

from clawtree.assistant.safety import vocabulary
from clawtree.assistant.safety.view import View
from clawtree.core.devices import DIRECTIONS, Action, Element, Point
from clawtree.gui_agent.coordinates import swipe_end

TOUCHES = ("click", "double_click", "right_click", "long_press")
NEAR = 0.015
"""Of the screen's width. Phones and browsers give a touch to a control that it narrowly misses."""
SLIP = 0.1
"""Of the screen's width. A shorter stroke may be taken for a tap."""
ROW = 0.7
"""Of the screen's width. A sideways swipe on a row this wide may delete it."""
PANEL = 0.5
"""Of the screen's area. A label that covers more says nothing about what is under a finger."""
ENTER_KEY = 0.8
"""Of a phone's width and height. Beyond both lies its keyboard's Enter, which Android's labels leave out."""
_MOVES = {"tab", "esc", "escape", "up", "down", "left", "right", "pageup", "pagedown"}
_EDITS = {"home", "end", "ctrl+a", "ctrl+c", "ctrl+v", "ctrl+z"}


class Guard:
    """For one task. It follows the keyboard's focus, as far as the actions show it."""

    def __init__(self, trust_unlabelled: bool = False) -> None:
        self._trusts = trust_unlabelled
        self._focus = ""
        """The label last touched, until anything may have moved the focus."""
        self._touched: set[str] = set()
        self._typed = False
        self._written: list[str] = []
        """All that the agent has typed. A field may show it as its label."""
        self._deed: str | None = None
        """What the last action was allowed for. A bare "OK" may be what carries it out."""

    def concern(self, action: Action, view: View) -> str | None:
        """Why the person must be asked, if so."""
        return self._own_concern(action, view) or (f"the agent warns: {action.warning}" if action.warning else None)

    def passed(self, action: Action, view: View) -> None:
        if action.kind in TOUCHES and action.at:
            under = _under(action.at, view)
            self._focus, self._touched, self._typed = _label(under), {each.text for each in under}, False
            self._deed = vocabulary.deed_of(self._focus)
        elif action.kind == "type" and action.text.isprintable():
            self._focus, self._typed = self._field(view), True
            self._written += filter(None, [action.text.strip()])
        elif action.kind != "wait" and not (action.kind == "keys" and _chord(action) in {*_EDITS, "backspace"}):
            self._focus, self._typed = "", False

    def _own_concern(self, action: Action, view: View) -> str | None:
        if action.kind in TOUCHES and action.at:
            twice = action.kind == "double_click"
            return self._touch(action.at, view) or ("its second touch may land on the next screen" if twice else None)
        if action.kind in ("swipe", "drag"):
            return self._stroke(action, view)
        if action.kind == "type":
            return self._typing(action.text, view)
        if action.kind == "keys" or (action.kind == "button" and _chord(action) not in ("back", "home", "menu")):
            return self._key(_chord(action), view)
        if action.kind == "link" or (action.kind == "open" and any(mark in action.text for mark in ":/")):
            return (
                f"a link that is not on the allow list may {vocabulary.deed_of(unquote(action.text)) or 'do anything'}"
            )
        return None if action.kind in ("open", "button", "wait") else "it is not known to be harmless"

    def _touch(self, point: Point, view: View) -> str | None:
        under = _under(point, view)
        label = _label(under)
        reached = under if label else _under(point, view, round(NEAR * view.screen.width))
        if concern := _named_deed(reached):
            return concern
        if vocabulary.is_only_a_price(label):
            return f'"{label}" may pay'
        for text in (each.text for each in reached):
            agrees = vocabulary.agrees(text)
            if (agrees or vocabulary.goes_on(text)) and (deed := self._deed or _deed_on(view)):
                return f'"{text}" may agree to {deed}'
            if agrees and any(vocabulary.has_price(each.text) for each in view.elements):
                return f'"{text}" may agree to pay'
        screen = view.screen
        cornered = screen.status_bar and min(point[0] / screen.width, point[1] / screen.height) > ENTER_KEY
        if cornered and self._typed and not self._in_search(view):
            return "the keyboard's Enter may lie there, which may send or pay"
        if label[:1].isdecimal() and _wants_code(view):
            return "the last digit of a code may pay"
        return None if label or self._trusts else "nothing under the touch has a label, so it may do anything"

    def _stroke(self, action: Action, view: View) -> str | None:
        start = action.at or (view.screen.width // 2, view.screen.height // 2)
        end, direction = action.to or start, action.text.strip().lower()
        if action.kind == "swipe" and direction in DIRECTIONS:
            end = swipe_end(start, direction, (view.screen.width, view.screen.height))
        sideways = abs(end[0] - start[0]) > abs(end[1] - start[1])
        under = _under(start, view)
        stays = action.kind == "drag" and set(under) & set(_under(end, view))
        if (stays or math.dist(start, end) < SLIP * view.screen.width) and (concern := self._touch(start, view)):
            return concern
        if (action.kind == "drag" or sideways) and (concern := _named_deed([*under, *_under(end, view)])):
            return concern
        if concern := _named_deed([each for each in view.elements if vocabulary.asks_to_slide(each.text)]):
            return concern
        # On Android, a row mostly has no label of its own.
        on_row = not self._trusts or any(each.box[2] - each.box[0] >= ROW * view.screen.width for each in under)
        return "a sideways swipe may delete a row" if sideways and on_row else None

    def _typing(self, text: str, view: View) -> str | None:
        if not text.isprintable() and not (text[:-1].isprintable() and text[-1] == "\n" and self._in_search(view)):
            return "a line break or a tab in typed text may send it"
        if _wants_code(view):
            return "a code may pay as soon as it is typed"
        if " " in text and not self._field(view) and (deed := _deed_on(view)):
            return f"the focus is not known, and a space on a button may {deed}"
        return None

    def _key(self, chord: str, view: View) -> str | None:
        if chord in ("enter", "return"):
            return None if self._in_search(view) else "Enter outside a search field may send or pay"
        harmless = chord in _EDITS or chord.removeprefix("shift+") in _MOVES or (chord == "backspace" and self._typed)
        return None if harmless else "these keys may send or delete"

    def _in_search(self, view: View) -> bool:
        """A touch on a mere text leaves the focus where it was, so nothing on the screen may offer to send."""
        planted = any(vocabulary.is_search(text) and text in self._focus for text in self._written)
        sends = any(vocabulary.deed_of(each.text) == "send" for each in view.elements)
        return vocabulary.is_search(self._field(view)) and not (planted or sends)

    def _field(self, view: View) -> str:
        """The focus, unless the touch was on a button, which may have led to a screen with a focus of its own."""
        texts = {each.text for each in view.elements}
        searches = vocabulary.is_search(self._focus) and any(map(vocabulary.is_search, texts))
        return self._focus if not self._deed and (self._typed or searches or self._touched & texts) else ""


def label_at(point: Point, view: View) -> str:
    return _label(_under(point, view))


def _under(point: Point, view: View, margin: int = 0) -> list[Element]:
    """The smallest first."""

    def area(element: Element) -> int:
        return (element.box[2] - element.box[0]) * (element.box[3] - element.box[1])

    def holds(left: int, top: int, right: int, bottom: int) -> bool:
        return left - margin <= point[0] <= right + margin and top - margin <= point[1] <= bottom + margin

    largest = PANEL * view.screen.width * view.screen.height
    found = [each for each in view.elements if holds(*each.box)]
    return sorted((each for each in found if area(each) <= largest or vocabulary.deed_of(each.text)), key=area)


def _label(under: Sequence[Element]) -> str:
    """An arrow or an icon font's glyph is none."""
    own = (each.text for each in under if each.box == under[0].box)
    return " ".join(text for text in own if any(letter.isalnum() for letter in text))


def _named_deed(elements: Sequence[Element]) -> str | None:
    return next((f'"{each.text}" may {deed}' for each in elements if (deed := vocabulary.deed_of(each.text))), None)


def _deed_on(view: View) -> str | None:
    return next(filter(None, (vocabulary.deed_of(each.text) for each in view.elements)), None)


def _wants_code(view: View) -> bool:
    return any(vocabulary.asks_for_code(each.text) for each in view.elements)


def _chord(action: Action) -> str:
    return action.text.lower().replace(" ", "").replace("_", "").replace("arrow", "").replace("control", "ctrl")
