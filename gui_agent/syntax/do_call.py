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
    first_call = _NEXT_CALL.split(text[opening.end() :], maxsplit=1)[0]
    arguments = arguments_at(first_call, 0, _read_string)
    return Call(opening[2] or arguments["action"], arguments)


def render(call: Call) -> str:
    if call.name == "finish":
        return f"finish({_render_arguments(call.arguments)})"
    return f"do({_render_arguments({'action': call.name, **call.arguments})})"


def _render_arguments(arguments: dict[str, object]) -> str:
    written = []
    for key, value in arguments.items():
        if isinstance(value, str):
            written.append(f'{key}="{value}"')
        else:
            written.append(f"{key}={str(value).replace(' ', '')}")
    return ", ".join(written)


def _read_string(text: str, start: int, key: str) -> tuple[str, int]:
    """Read a quoted value. Free text may hold quotes, so it runs to the last one before any further call."""
    quote = text[start]
    find = text.rfind if key in _FREE_TEXT else text.find
    end = find(quote, start + 1)
    if end < 0:
        raise Unreadable(f"the text of `{key[:40]}` is not closed")
    return text[start + 1 : end], end + 1
