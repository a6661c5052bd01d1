"""Finding the final answer in a reply or in a worked solution."""

import re
import unicodedata

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(r"<(answer|final_answer)>((?:(?!<\1>).)*?)</\1>", re.DOTALL | re.IGNORECASE)
_LAST_LINE = re.compile(r"(?:.*####|\W*(?:final )?answer\**:\**)\s*(\S.*)", re.IGNORECASE)


def final_answer(text: str) -> str:
    r"""Return what a text marks as its answer, or else all of it.

    The marks are, in this order: the last `<answer>X</answer>`, the last `\boxed{X}`, and a last line that has
    `#### X` or `Answer: X`.
    """
    if tagged := _TAGGED.findall(text):
        text = tagged[-1][1]
    boxed = last_boxed(text)
    if boxed is not None:
        return boxed.strip()
    marked = _LAST_LINE.fullmatch(text.strip().rpartition("\n")[2])
    return marked[1] if marked else text.strip()


def last_boxed(text: str) -> str | None:
    r"""Return what the last `\boxed{}` holds, unless there is none or it is never closed."""
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return None
    start = boxes[-1].end()
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start : start + brace.start()]
    return None


def matches_exactly(answer: str, reply: str) -> bool:
    """Return whether two final answers are the same text, but for spacing and a full stop at the end."""
    stated = _plain(final_answer(answer))
    return bool(stated) and stated == _plain(final_answer(reply))


def _plain(text: str) -> str:
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return plain.removesuffix(".") or plain
