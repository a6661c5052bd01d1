"""A form ties one of a model's calls to one kind of action, in both directions."""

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
_FREE_TEXT = ("type", "ask", "answer")
_WITH_TEXT = (*CHOICES, *_FREE_TEXT, "keys", "open", "link")
_ARGUMENTS = ("at", "to", "text", "warning")
_KEY_OF_TWO_WORDS = re.compile(r"\b(page|arrow|caps) (up|down|left|right|lock)\b")
_SCROLL_AMOUNT = 300


@dataclass(frozen=True)
class Form:
    """One entry of a profile's `actions`.

    For example, `{call: flick, kind: swipe, text: way, values: {north: up}}` reads the call `flick(way="north")` as
    `Action("swipe", text="up")`, and writes that action as the same call.

    `at`, `to`, `text` and `warning` name the call's arguments that hold those fields of the action. Any of the names is
    read, and the first is written.
    """

    call: str
    kind: ActionKind
    at: tuple[str, ...] = ()
    to: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    warning: tuple[str, ...] = ()
    default: str | None = None
    """The action's text where the call gives none."""
    values: dict[str, str] = field(default_factory=dict)
    """The model's words for the text. `positive` and `negative` stand for the sign of a number."""
    separator: str = "+"
    """What stands between the keys of a written chord. `list` makes them a list."""
    point: str = ""
    """The template by which a point is written as text. If it is empty, a point is written as a list."""

    def action(self, call: Call, coordinates: Coordinates, size: Size) -> Action:
        """Read a call as an action. Raises `Unreadable` if its arguments do not fit this form."""
        at = self._point(call, self.at, coordinates, size)
        to = self._point(call, self.to, coordinates, size)
        if self.kind in POINTED and self.at and at is None:
            raise Unreadable(f"`{self.call}` needs `{self.at[0]}`, as two numbers")
        if self.to and to is None:
            raise Unreadable(f"`{self.call}` needs `{self.to[0]}`, as two numbers")
        text = self._text(_first_argument(call, self.text))
        return Action(self.kind, at, to, text, self._warning(call))

    def written(self, action: Action, coordinates: Coordinates, size: Size) -> Call | None:
        """Return the call that stands for an action, or `None` if this form cannot express it."""
        if action.kind != self.kind or (action.at and not self.at):
            return None
        arguments: dict[str, Any] = {}
        for names, point in ((self.at, action.at), (self.to, action.to)):
            if names and point:
                x, y = coordinates.from_pixels(point, size)
                arguments[names[0]] = fill(self.point, {"x": x, "y": y}) if self.point else [x, y]
        if self.kind in _WITH_TEXT and action.text != self.default:
            if not self.text:
                return None
            arguments[self.text[0]] = self._model_text(action.text)
        if self.warning and action.warning:
            arguments[self.warning[0]] = action.warning
        return Call(self.call, arguments)

    def _warning(self, call: Call) -> str:
        warning = _first_argument(call, self.warning)
        if warning is None:
            return ""
        return fields.encodable(str(warning).strip()) or "marked as sensitive"

    def _point(self, call: Call, names: tuple[str, ...], coordinates: Coordinates, size: Size) -> Point | None:
        value = _first_argument(call, names)
        if value is None:
            return None
        spot = spot_of(value)
        if spot is None:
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
        """Return the action's text, from the value of the call's argument."""
        if self.kind not in _WITH_TEXT:
            return ""
        if value is None and self.default is not None:
            return self.default
        if self.kind == "keys" and isinstance(value, list) and all(isinstance(key, str) for key in value):
            value = "+".join(key if "+" in key or len(value) == 1 else key.replace(" ", "") for key in value)
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise Unreadable(f"`{self.call}` needs `{self.text[0]}`")
        text = fields.encodable(str(value))
        if self.kind in _FREE_TEXT:
            return text
        text = text.strip()
        if not text:
            raise Unreadable(f"`{self.call}` needs `{self.text[0]}`")
        if self.kind == "keys":
            chord = _KEY_OF_TWO_WORDS.sub(r"\1\2", text.lower())
            return "+".join(chord.replace(" + ", "+").split())
        return self._choice(text) if self.kind in CHOICES else text

    def _choice(self, text: str) -> str:
        """Translate the model's word for a direction, a button or an ending."""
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

    def _model_text(self, text: str) -> Any:
        """Return the argument by which the model would write an action's text."""
        if self.kind == "keys":
            keys = text.split("+")
            if text.endswith("+"):  # The last key is the plus sign itself.
                keys = [*keys[:-2], "+"]
            return keys if self.separator == "list" else self.separator.join(keys)
        word = next((word for word, meant in self.values.items() if meant == text), text)
        if "positive" in self.values and word in ("positive", "negative"):
            return _SCROLL_AMOUNT if word == "positive" else -_SCROLL_AMOUNT
        return word


def _first_argument(call: Call, names: tuple[str, ...]) -> Any:
    return next((call.arguments[name] for name in names if call.arguments.get(name) is not None), None)


def read_form(where: object, value: Any, point: str) -> Form:
    """Check one entry of a profile's `actions`."""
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
    require(text or default is not None or kind not in _WITH_TEXT, f"{where} has no text; give `text` or `default`")
    values = given.get("values", {})
    require(isinstance(values, dict), f"{where}: `values` must map the model's words to their meanings")
    if kind in CHOICES:
        values = {word: chosen(f"{where}: {word}", str(meant), CHOICES[kind]) for word, meant in values.items()}
        if default is not None:
            default = chosen(f"{where}: default", default, CHOICES[kind])
    require(kind in CHOICES or not values, f"{where}: only {', '.join(CHOICES)} have `values`; remove them")
    separator = str(given.get("separator", "+"))
    return Form(
        call,
        kind,
        at=at,
        to=to,
        text=text,
        warning=warning,
        default=default,
        values=values,
        separator=separator,
        point=point,
    )
