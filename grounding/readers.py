"""Finding the point in a reply. A profile lists the readers to try."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clawtree.core.errors import InputError, chosen, require
from clawtree.core.reading import fields
from clawtree.gui_agent.coordinates import Spot
from clawtree.gui_agent.syntax import tool_call
from clawtree.gui_agent.syntax.call import Unreadable, numbers_in, spot_of

_TERMINATES = re.compile(r"""["']action["']\s*:\s*["']terminate["']""")


@dataclass(frozen=True)
class Reader:
    """One way to find the point in a reply."""

    kind: str
    """A key of `_NAMED`, or `first` or `last`, which pick a match of the pattern."""
    pattern: str = ""

    def spot(self, reply: str) -> Spot | None:
        if self.kind in _NAMED:
            return spot_of(_NAMED[self.kind](reply))
        matches = [match[0] for match in re.finditer(self.pattern, reply)]
        if not matches:
            return None
        return spot_of(matches[0] if self.kind == "first" else matches[-1])


def find_spot(readers: Sequence[Reader], reply: str) -> Spot | None:
    """Return the point that the first successful reader finds, in the model's own coordinates."""
    for reader in readers:
        if spot := reader.spot(reply):
            return spot
    return None


def is_refusal(reply: str) -> bool:
    return bool(_TERMINATES.search(reply)) or numbers_in(reply)[:2] == [-1, -1]


def read_reader(where: object, value: Any) -> Reader:
    """Return the reader that an entry of a profile's `read` describes."""
    if isinstance(value, str):
        return Reader(chosen(f"{where}: read", value, _NAMED))
    given = fields.strict_table(where, "a reader", value, ("first", "last"))
    require(len(given) == 1, f"{where}: a reader with a pattern is `first: PATTERN` or `last: PATTERN`; give one")
    kind = next(iter(given))
    try:
        return Reader(kind, re.compile(fields.text(where, given, kind, "a regular expression")).pattern)
    except re.error as error:
        raise InputError(f"{where}: `{kind}` is no regular expression ({error}); correct it") from None


def _tool_call(reply: str) -> Any:
    try:
        return tool_call.parse(reply).arguments.get("coordinate")
    except Unreadable:
        return None


def _answer(reply: str) -> Any:
    answer = tool_call.object_at(reply.partition("<answer>")[2].strip(), 0)
    return answer and answer.get("coordinate")


_NAMED: dict[str, Callable[[str], Any]] = {
    "tool-call": _tool_call,
    "answer": _answer,
    "numbers": lambda reply: numbers_in(reply)[:4],
    "two-numbers": lambda reply: numbers_in(reply)[:2],
}
