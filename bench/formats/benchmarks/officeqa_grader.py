"""Runs in the sandbox: prints 1 if the final message gives the answer in `answer.txt`.

The rules are OfficeQA's, except that its words must be the answer's own, so that listing candidates earns nothing.
"""

import json
import os
import re
import unicodedata
from typing import NamedTuple

MAX_ANSWER_CHARACTERS = 250
_AMOUNT = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_SCALES = {"k": "thousand", "m": "million", "b": "billion"}
_SCALE = r"\b(?:(thousand|million|billion|trillion)s?|([kmb]))\b"
_UNIT_WORDS = r"\b(?:(?:hundred|thousand|million|billion|trillion)s?|percent(?:age)?)\b"
_MONTHS = "january february march april may june july august september october november december"
_SPELLED_OUT = {month[:length]: month for month in _MONTHS.split() for length in (3, 4)}
_FILLERS = (
    "the of in on at and it is was answer about approximately year fiscal calendar fy month dollar dollars usd "
    "st nd rd th k m b"
)
"""Words that name no candidate, and may be added or left out."""


class Figure(NamedTuple):
    value: float
    scale: str

    def fits(self, other: "Figure") -> bool:
        """A scale may be left out, and is never multiplied in."""
        return self.value == other.value and (self.scale == other.scale or not (self.scale and other.scale))


def is_year(value: float) -> bool:
    return 1900 <= value <= 2100 and value.is_integer()


def plain(text: str) -> str:
    """Lower case, without currency signs, and with an accountant's (12) as -12."""

    def negative(match: "re.Match[str]") -> str:
        return match[0] if not match[1] and is_year(float(match[2].replace(",", ""))) else f"-{match[2]}"

    text = re.sub(rf"\( ?([$£€¥₹¢₩₽])? ?({_AMOUNT}) ?\)", negative, " ".join(text.lower().split()))
    text = re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)
    return re.sub("[$£€¥₹¢₩₽]", "", text).replace("\u2212", "-")


def figures(text: str) -> "list[Figure]":
    amounts = list(re.finditer(f"-?{_AMOUNT}", text))
    ends = [amount.start() for amount in amounts[1:]] + [len(text)]
    found = []
    for position, amount in enumerate(amounts):
        scale = re.search(_SCALE, text[amount.end() : ends[position]])
        found.append(Figure(float(amount[0].replace(",", "")), scale[1] or _SCALES[scale[2]] if scale else ""))
    return found


def words(text: str) -> str:
    found = " ".join(re.findall(r"[^\W\d]+", re.sub(_UNIT_WORDS, "", text)))
    return found if len(found) > 1 else ""


def has_same_words(expected: str, given: str) -> bool:
    ours, theirs = ({_SPELLED_OUT.get(word, word) for word in words(text).split()} for text in (expected, given))
    return not ours or (ours ^ theirs) <= set(_FILLERS.split())


def without_remarks(text: str) -> "list[str]":
    """Return the words outside brackets, or all of them if there are no others."""
    text = text.strip("\"'")
    return re.sub(r"\(.*?\)", "", text).split() or text.strip("()").split()


def spells_list(cells: "list[str]", wanted: "list[Figure]") -> bool:
    """Whether the text between commas can be read as these figures, with any comma taken as one of thousands."""
    if not wanted or not cells:
        return not wanted and not cells
    for count in range(1, len(cells) + 1):
        item = ",".join(cells[:count]).strip()
        is_next = re.fullmatch(f"-?{_AMOUNT}%?", item) and figures(item)[0].value == wanted[0].value
        if is_next and spells_list(cells[count:], wanted[1:]):
            return True
    return False


def is_correct(expected: str, message: str) -> bool:
    given = (
        re.findall(r"<final_answer>((?:(?!<final_answer>).)*?)</final_answer>", message, re.I | re.S) or [message]
    )[-1]
    given = given.strip()
    if len(given.splitlines()) != 1 or len(given) > MAX_ANSWER_CHARACTERS or "unable to determine" in given.lower():
        return False
    expected, given = (plain(unicodedata.normalize("NFKC", text)) for text in (expected, given))
    wanted, stated = figures(expected), figures(given)
    if not wanted:
        return not stated and without_remarks(expected) == without_remarks(given)
    if re.search("<.*>", given):
        return False
    if not any(is_year(figure.value) for figure in wanted) and (len(wanted) > 1 or not words(expected)):
        stated = [figure for figure in stated if not is_year(figure.value)]
    if len(wanted) > 1 and re.fullmatch(r"\D*\[[-\d.,% ]+\]\D*", expected):
        if spells_list(re.sub(r"^\D*\[|\]\D*$", "", given).split(","), wanted):
            return True
    else:
        wanted, stated = sorted(wanted), sorted(stated)
        if not has_same_words(expected, given):
            return False
    return len(wanted) == len(stated) and all(map(Figure.fits, wanted, stated))


def main() -> None:
    with open(os.environ["OPENCLAW_REWARD_PAYLOAD"], encoding="utf-8") as file:
        message = json.load(file)["final_message"]
    with open(os.path.join(os.path.dirname(__file__), "answer.txt"), encoding="utf-8") as file:
        print(int(is_correct(file.read(), message)))


if __name__ == "__main__":
    main()
