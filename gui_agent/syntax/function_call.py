"""`Action: click(start_box='(1,2)')`, as UI-TARS writes. Strings have backslash escapes."""

import re

from clawtree.gui_agent.syntax.call import Call, Unreadable, after_thought
from clawtree.gui_agent.syntax.keywords import arguments_at

_OPENING = re.compile(r"(?:\A|^[ \t]*Action:)\s*(\w+)\(", re.MULTILINE)
_OPENING_IN_A_LINE = re.compile(r"\bAction:\s*(\w+)\(")
"""The fallback where no line starts with `Action:`. It comes second, since a thought may quote an action."""
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_ESCAPES = str.maketrans({plain: f"\\{letter}" for letter, plain in _ESCAPED.items() if letter != '"'})
# Models forget to escape quotes, so one closes a string only before another argument or the call's end.
_STRING = re.compile(r"""(['"])((?:\\.|[^\\])*?)\1(?=\s*,\s*\w+\s*=|[\s,]*\)[ \t`]*(?:\r?\n|\Z))""", re.DOTALL)
# A line of typed code can end as a call does. So a text goes on to the reply's end, or up to a further action.
_TYPED = re.compile(
    r"""(['"])((?:\\.|[^\\])*?)\1"""
    r"""(?=\s*,\s*\w+\s*=|[\s,]*\)[\s`]*(?:\Z|\n[ \t]*(?:Thought:|Action:|\w+\(\w+=|(?:wait|finished)\(\))))""",
    re.DOTALL,
)


def parse(reply: str) -> Call:
    text = after_thought(reply)
    opening = _OPENING.search(text) or _OPENING_IN_A_LINE.search(text)
    if not opening:
        raise Unreadable("the reply has no `Action:` with a call")
    return Call(opening[1], arguments_at(text, opening.end(), _read_string))


def render(call: Call) -> str:
    arguments = (f"{key}='{str(value).translate(_ESCAPES)}'" for key, value in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def _read_string(text: str, start: int, key: str) -> tuple[str, int]:
    string = (key == "content" and _TYPED.match(text, start)) or _STRING.match(text, start)
    if not string:
        raise Unreadable(f"the text of `{key[:40]}` is not closed")
    value = re.sub(r"\\(.)", lambda escape: _ESCAPED.get(escape[1], escape[0]), string[2])
    return value, string.end()
