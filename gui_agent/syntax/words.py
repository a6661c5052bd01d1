"""`click 3 4` and `type TEXT`: the fewest tokens. It offers the arguments `text`, `word`, `point` and `point2`."""

import re

from clawtree.gui_agent.syntax.call import Call, Unreadable

_CALL = re.compile(r"\s*([A-Za-z_]+)(?:\s(.*)|\.\s*)?", re.DOTALL)
_LINE = re.compile(r"([A-Za-z]+)? *([0-9]+ +[0-9]+)?(?: +([0-9]+ +[0-9]+))?\.?")


def parse(reply: str) -> Call:
    call = _CALL.fullmatch(reply)
    if not call:
        raise Unreadable("begin with the action's name")
    arguments = {} if call[2] is None else {"text": call[2]}
    first_line = (call[2] or "").partition("\n")[0]
    if line := _LINE.fullmatch(" ".join(first_line.split())):
        for key, value in zip(("word", "point", "point2"), line.groups(), strict=True):
            if value:
                arguments[key] = value
    return Call(call[1], arguments)


def render(call: Call) -> str:
    values = (call.arguments[key] for key in ("word", "point", "point2", "text") if key in call.arguments)
    words = [value if isinstance(value, str) else f"{value[0]} {value[1]}" for value in values]
    return " ".join([call.name, *words])
