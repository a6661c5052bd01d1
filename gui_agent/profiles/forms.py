"""A form ties one of a model's calls to one kind of action, in both directions."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, cast, get_args

from clawtree.core.devices import BUTTONS, DIRECTIONS, Action, ActionKind, Point
from clawtree.core.errors import chosen, require
from clawtree.core.reading import fields
from clawtree.gui_agent.coordinates import Coordinates, Size
from clawtree.gui_agent.profiles.templates import fill
from clawtree.gui_agent.syntax.call import Call, Unreadable, numbers_in, spot_of

KINDS = tuple(kind for kind in get_args(ActionKind) if kind != "command")
"""A command comes only from the assistant's allow list."""
POINTED = ("click", "double_click", "right_click", "long_press", "drag")
CHOICES = {"swipe": DIRECTIONS, "button": BUTTONS, "finish": ("success", "failure")}
_FREE = ("type", "ask", "answer")
_WORDED = (*CHOICES, *_FREE, "keys", "open", "link")
_ARGUMENTS = ("at", "to", "text", "warning")
_KEY_OF_TWO_WORDS = re.compile(r"\b(page|arrow|caps) (up|down|left|right|lock)\b")
_SCROLL_AMOUNT = 300


@dataclass(frozen=True)
class Form:
    call: str
    kind: ActionKind
    at: tuple[str, ...] = ()
    """The argument that holds this field of the action. Further names are read too. So with the next three."""
    to: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    warning: tuple[str, ...] = ()
    default: str | None = None
    """The action's text where the call gives none."""
    values: dict[str, str] = field(default_factory=dict)
    """The model's words for the text. `positive` and `negative` stand for the sign of a number."""
    separator: str = "+"
    """Between the keys of a chord. `list` makes them a list."""
    point: str = ""
    """How a point is written as text. Without it, as a list."""

    def action(self, call: Call, coordinates: Coordinates, size: Size) -> Action:
        at, to = (self._point(call, names, coordinates, size) for names in (self.at, self.to))
        for point, names in ((at, self.at if self.kind in POINTED else ()), (to, self.to)):
            if names and point is None:
                raise Unreadable(f"`{self.call}` needs `{names[0]}`, as two numbers")
        warning = _given(call, self.warning)
        warning = "" if warning is None else fields.encodable(str(warning).strip()) or "marked as sensitive"
        return Action(self.kind, at, to, self._text(_given(call, self.text)), warning)

    def written(self, action: Action, coordinates: Coordinates, size: Size) -> Call | None:
        """`None` where this form cannot say the action."""
        if action.kind != self.kind or (action.at and not self.at):
            return None
        arguments: dict[str, Any] = {}
        for names, point in ((self.at, action.at), (self.to, action.to)):
            if names and point:
                x, y = coordinates.from_pixels(point, size)
                arguments[names[0]] = fill(self.point, {"x": x, "y": y}) if self.point else [x, y]
        if self.kind in _WORDED and action.text != self.default:
            if not self.text:
                return None
            arguments[self.text[0]] = self._word(action.text)
        if self.warning and action.warning:
            arguments[self.warning[0]] = action.warning
        return Call(self.call, arguments)

    def _point(self, call: Call, names: tuple[str, ...], coordinates: Coordinates, size: Size) -> Point | None:
        if (value := _given(call, names)) is None:
            return None
        if (spot := spot_of(value)) is None:
            raise Unreadable(f"`{names[0]}` must be two numbers")
        # Models that count to 999 also write 1000.
        slack = {"grid": -1, "scaled": 1}.get(coordinates.space, 0)
        if not all(
            0 <= number <= extent + slack for number, extent in zip(spot, coordinates.extent(size), strict=True)
        ):
            raise Unreadable(f"({spot[0]:g}, {spot[1]:g}) is off the screen")
        x, y = coordinates.to_pixels(spot, size)
        return min(int(x), size[0] - 1), min(int(y), size[1] - 1)

    def _text(self, value: Any) -> str:
        if self.kind not in _WORDED:
            return ""
        if value is None and self.default is not None:
            return self.default
        if self.kind == "keys" and isinstance(value, list) and all(isinstance(key, str) for key in value):
            value = "+".join(key if "+" in key or len(value) == 1 else key.replace(" ", "") for key in value)
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise Unreadable(f"`{self.call}` needs `{self.text[0]}`")
        text = fields.encodable(str(value))
        if self.kind in _FREE:
            return text
        if not (text := text.strip()):
            raise Unreadable(f"`{self.call}` needs `{self.text[0]}`")
        if self.kind == "keys":
            chord = _KEY_OF_TWO_WORDS.sub(r"\1\2", text.lower())
            return "+".join(chord.replace(" + ", "+").split())
        return self._choice(text) if self.kind in CHOICES else text

    def _choice(self, text: str) -> str:
        meanings = {word.lower(): meant for word, meant in self.values.items()}
        meanings = meanings or {choice: choice for choice in CHOICES[self.kind]}
        if "positive" in meanings:
            amount = next(iter(numbers_in(text)), 0)
            if not amount:
                raise Unreadable(f"`{self.text[0]}` must be a number other than 0")
            text = "positive" if amount > 0 else "negative"
        if text.lower() not in meanings:
            raise Unreadable(f"`{self.text[0]}` must be one of: {', '.join(self.values or meanings)}")
        return meanings[text.lower()]

    def _word(self, text: str) -> Any:
        if self.kind == "keys":
            keys = [*text[:-1].split("+")[:-1], "+"] if text.endswith("+") else text.split("+")
            return keys if self.separator == "list" else self.separator.join(keys)
        word = next((word for word, meant in self.values.items() if meant == text), text)
        signed = "positive" in self.values and word in ("positive", "negative")
        return int(math.copysign(_SCROLL_AMOUNT, (word == "positive") - 0.5)) if signed else word


def _given(call: Call, names: tuple[str, ...]) -> Any:
    return next((call.arguments[name] for name in names if call.arguments.get(name) is not None), None)


def read_form(where: object, value: Any, point: str) -> Form:
    given = fields.strict_table(
        where, "an action", value, ("call", "kind", *_ARGUMENTS, "default", "values", "separator")
    )
    call = fields.text(where, given, "call", "the name by which the model calls each action")
    where = f"{where}, action {call}"
    kind = cast(ActionKind, chosen(f"{where}: kind", str(given.get("kind", call)), KINDS))
    at, to, text, warning = (fields.texts(where, given, key) for key in _ARGUMENTS)
    require(at or kind not in POINTED, f"{where} has no `at`; name the argument that holds its point")
    require(bool(to) == (kind == "drag"), f"{where}: a drag, and only a drag, has `to`; correct it")
    default = str(given["default"]) if "default" in given else None
    require(text or default is not None or kind not in _WORDED, f"{where} has no text; give `text` or `default`")
    values = given.get("values", {})
    require(isinstance(values, dict), f"{where}: `values` must map the model's words to their meanings")
    if kind in CHOICES:
        values = {word: chosen(f"{where}: {word}", str(meant), CHOICES[kind]) for word, meant in values.items()}
        default = default if default is None else chosen(f"{where}: default", default, CHOICES[kind])
    require(kind in CHOICES or not values, f"{where}: only {', '.join(CHOICES)} have `values`; remove them")
    return Form(call, kind, at, to, text, warning, default, values, str(given.get("separator", "+")), point)
