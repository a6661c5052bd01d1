"""`do(action="Tap", element=[1,2])` and `finish(message="...")`, as AutoGLM writes. Strings have no escapes."""

import re

from clawtree.gui_agent.syntax.call import Call, Unreadable, after_thought
from clawtree.gui_agent.syntax.keywords import arguments_at

_OPENING = re.compile(r"\b(do)\((?=\s*action\s*=)|\b(finish)\((?=\s*(?:message\s*=|\)))", re.ASCII)
_NEXT_CALL = re.compile(r"""\n[ \t]*(?:<answer>[ \t]*)?(?:do\(action|finish\(message)=["']\w""")
_FREE_TEXT = ("text", "message")


def parse(reply: str) -> Call:
    text = after_thought(reply)
    opening = _OPENING.search(text)
    if not opening:
        raise Unreadable("the reply has no do(action=...) or finish(message=...)")
    arguments = arguments_at(_NEXT_CALL.split(text[opening.end() :], maxsplit=1)[0], 0, _string)
    return Call(opening[2] or arguments["action"], arguments)


def render(call: Call) -> str:
    arguments = call.arguments if call.name == "finish" else {"action": call.name, **call.arguments}
    written = (
        f'{key}="{value}"' if isinstance(value, str) else f"{key}={str(value).replace(' ', '')}"
        for key, value in arguments.items()
    )
    return f"{'finish' if call.name == 'finish' else 'do'}({', '.join(written)})"


def _string(text: str, start: int, key: str) -> tuple[str, int]:
    """Free text may hold quotes, so it runs to the last one before any further call."""
    end = (text.rfind if key in _FREE_TEXT else text.find)(text[start], start + 1)
    if end < 0:
        raise Unreadable(f"the text of `{key[:40]}` is not closed")
    return text[start + 1 : end], end + 1
