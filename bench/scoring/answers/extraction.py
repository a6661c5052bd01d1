"""Finding the final answer in a reply or in a worked solution."""

import re
import unicodedata

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(r"<(answer|final_answer)>((?:(?!<\1>).)*?)</\1>", re.DOTALL | re.IGNORECASE)
_OR = r"[\s$,*\\()]{0,12}(?:text\{ ?)?or(?: maybe| perhaps| possibly)?[\s$*\\(}]{0,12}"
_BEFORE_OR_BOX = re.compile(rf"(.*\}}){_OR}\\(?:boxed|fbox)\s*", re.DOTALL)
_JOINED_TAGS = re.compile(rf"</(answer|final_answer)>{_OR}<\1>", re.IGNORECASE)
_LAST_LINE = re.compile(r"(?:.*####|\W*(?:final )?answer\**:\**)\s*(\S.*)", re.IGNORECASE)
_HEADING = re.compile(r"\W*(?:final )?answer\W*", re.IGNORECASE)
_SENTENCE = re.compile(r"the (?:final )?answer is:? (.+)", re.IGNORECASE)
_MARKUP = re.compile(r"\*\*((?:(?!\*\*).)+)\*\*\.?|\\text(?:bf)?\{([^{}]+)\}\.?")


def final_answer(text: str) -> str:
    r"""Return what a text marks as its answer, or else all of it.

    The marks are, in this order: the last `<answer>X</answer>`, the last `\boxed{X}`, and a last line that has
    `#### X` or `Answer: X`, or that stands under `Answer:`. Two marks with "or" between them give `X or Y`.
    """
    text = _JOINED_TAGS.sub(" or ", text)
    if tagged := _TAGGED.findall(text):
        text = tagged[-1][1]
    boxed = last_boxed(text)
    if boxed is not None:
        return " or ".join(filter(None, [_rival_box(text[: text.rindex(f"{{{boxed}}}")]), boxed.strip()]))
    above, _, last = text.strip().rpartition("\n")
    if marked := _LAST_LINE.fullmatch(_without_markup(last)):
        return marked[1]
    return last.strip() if _HEADING.fullmatch(_last_line(above)) else text.strip()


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


def _rival_box(before: str) -> str:
    r"""Return X if the text up to the last box's brace ends as `\boxed{X} or \boxed` does."""
    joined = _BEFORE_OR_BOX.fullmatch(before)
    rival = last_boxed(joined[1]) if joined else None
    return rival.strip() if joined and rival and joined[1].endswith(f"{{{rival}}}") else ""


def matches_exactly(answer: str, reply: str) -> bool:
    """Return whether two final answers are the same text, but for spacing, markup around it and a final full stop."""
    stated = _plain(final_answer(answer))
    given = [final_answer(reply)]
    if sentence := _SENTENCE.fullmatch(_without_markup(_last_line(given[0]))):
        given.append(sentence[1])
    return bool(stated) and stated in map(_plain, given)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _without_markup(text: str) -> str:
    r"""Return X for a text that is `**X**` or `\text{X}` as a whole."""
    marked = _MARKUP.fullmatch(text.strip())
    return (marked[1] or marked[2]).strip() if marked else text


def _plain(text: str) -> str:
    plain = _without_markup(" ".join(unicodedata.normalize("NFC", text).split()))
    return plain.removesuffix(".") or plain
