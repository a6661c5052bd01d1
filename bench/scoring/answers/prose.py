"""Finding the answer in prose that marks none. The right answer has no part in this, so naming many gains nothing.

    She makes $18 a day from 9 eggs.        $18
    It is 18, not 20. I checked 2 times.    18
    It is 17, or maybe 18.                  17 and 18, which is right only where the answer is both

The answer lies in the last sentence that says "the answer is", or else in the last that has a value and is no remark.
Of that sentence's values, those that only give the circumstances are passed over, and the last of the others counts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_NUMBER = r"(?:\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+(?:,\d\d?(?![\d,]))?)(?:\.\d+)?(?:[eE][+-]?\d+)?|\.\d+"
_COMMAND = r"\\(?!text|times|cdot|div)[a-z]+(?:\{(?:[^{}]|\{[^{}]*\})*\})*"
_MAGNITUDE = rf"(?:{_NUMBER})(?: \d+/\d+|[nxyz]\b)?(?:{_COMMAND})*|(?:{_COMMAND})+"
_TERM = rf"-?(?:\({{1,4}}-?)?(?:\\?[$€£¥₹])?(?:{_MAGNITUDE})(?:\\?%| percent)?\){{0,4}}"
_OPERATOR = r" ?(?:[-+*/^=\u00d7\u00f7]|\\times|\\cdot| x ) ?|(?=\()"
_VALUE = re.compile(
    r"\$\$(?P<display>[^$]+)\$\$|\\\[(?P<block>.{1,2000}?)\\\]|\\\((?P<round>.{1,2000}?)\\\)"
    r"|(?<!\\)\$(?P<inline>(?:\\\$|[^$\n])*[^$\s\\]|[^$\d\n][^$\n]*)\$(?!\d)"
    rf"|(?<![A-Za-z\d_.])(?:[(\[]-?[\d.]+(?:, ?-?[\d.]+)+[)\]]|{_TERM}(?:(?:{_OPERATOR}){_TERM})*)",
    re.DOTALL,
)
_MAX_CHARS = 4000
"""The most that is read of a text, from its end."""
_MARK = "\0"
"""What stands in a sentence in the place of each value."""
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<![:\s])[ \t]*\n\s*")
_ANNOUNCEMENT = re.compile(r"\banswer\b(?: to [^\0.]{0,40}?)?\W*?(?:\b(?:is|would be|should be|must be)\b|[:=])")
_CORRECTION = re.compile(r"\b(?:wait|actually|sorry|correction|oops|mistake|instead)\b|^\W*no\b")
_REMARK = re.compile(
    r"\b(?:i|we|let me|let's|to|you can)(?: have)? (?:double-)?(?:check|verif|confirm)"
    r"|^\W*(?:check|verification|note)\b|\blet me know\b|\bhope (?:this|that)\b|\0 steps?\W*$"
)
_DOUBT = r"maybe|perhaps|possibly|(?:could|might|may) (?:also )?be"
_SECOND_GUESS = re.compile(r"^\W*(?:or|alternatively)\b|\b(?:could|might|may) also be\b")
_ALTERNATIVE = re.compile(
    rf"(?P<unit>(?: [a-z]+)??)[\s,;(*]*(?:(?:or|but|though|{_DOUBT})\b[\s,]*){{1,3}}"
    rf"(?:(?:it|is|it's|else|even|{_DOUBT}|[a-z] ?=)[\s,]*){{0,4}}\**"
)
_DENIED = re.compile(r"(?:\bnot|n't|\brather than|\binstead of)(?: (?:be|equal|to))*[\s*]*$")
_CIRCUMSTANCE = re.compile(
    r"\b(?:from|after|per|over|among|across|during|within|(?<!results )(?<!resulting )in|every|all|the|these|those"
    r"|using|out of|to reach|step)[\s*]*$"
)
_REASON = re.compile(r"(?<!and )(?<!but )\b(?:because|since|given that)\b(?!.*\b(?:so|therefore|thus|hence)\b)")
_WORKED_ON = re.compile(r"(?: (?:plus|minus|times|divided by) \0)?,?(?: which)? (?:is|equals) ")
_IN_BRACKETS = re.compile(r"\([^(),]*\)")
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d\d?)$")
_WORKING = re.compile(r"^(?:[^A-Za-z\\]|\\[a-z]*+| x )*= ?")
"""The arithmetic before a result. An equation with a variable is an answer as a whole."""
_CALCULATION = re.compile(r"\d.*=")
_SYMBOL = re.compile(r"[A-Za-z]{1,3}(?:\(\w\)|_\w)?")


@dataclass
class _Claim:
    """One value of a sentence, or several that it lists or offers as alternatives."""

    values: list[str]
    before: str
    after: str
    """The sentence on either side of it, in lower case."""


def stated_values(text: str, question: str = "", is_marked: bool = False) -> list[str]:
    """Return the value that prose gives as its answer, or the several that it lists or hedges between, or none.

    `is_marked` says that the text stood after `Answer:`, or the like.
    """
    text = text.replace(_MARK, "").rpartition("</think>")[2].strip()[-_MAX_CHARS:]
    if is_marked and "\n" not in text:
        text = f"Answer: {text}"
    values = (_DECIMAL_COMMA.sub(r"\1.\2", match[match.lastgroup or 0].strip()) for match in _VALUE.finditer(text))
    sentences = _SENTENCE_END.split(_VALUE.sub(_MARK, text).lower())
    claims = [_claims(sentence, [next(values) for _ in range(sentence.count(_MARK))]) for sentence in sentences]
    claims = [[claim for claim in each if not _DENIED.search(claim.before)] for each in claims]
    stating = [index for index, each in enumerate(claims) if each]
    if not stating:
        return []
    given = set(map(_digits, re.findall(_NUMBER, question)))
    place = _concluding(sentences, stating)
    chosen = _chosen(claims[place], given).values
    guesses = [index for index in stating if index != place and _are_rival_guesses(sentences, index, place)]
    rivals = [value for index in guesses for value in _chosen(claims[index], given).values]
    return [_WORKING.sub("", value).removeprefix("$") for value in [*chosen, *rivals]]


def _claims(sentence: str, values: list[str]) -> list[_Claim]:
    """Return a sentence's values, with those that belong together as one claim."""
    gaps = sentence.split(_MARK)
    claims: list[_Claim] = []
    for index, value in enumerate(values):
        before = _MARK.join(gaps[max(index - 8, 0) : index + 1])
        after = _MARK.join(gaps[index + 1 : index + 3])
        if index and _joins(values[index - 1], gaps[index], value, after):
            claims[-1].values.append(_balanced(value))
            claims[-1].after = after
        else:
            claims.append(_Claim([_balanced(value)], before + "(" * (value.count("(") > value.count(")")), after))
    return claims


def _joins(left: str, gap: str, right: str, after: str) -> bool:
    """Return whether two neighbouring values are alternatives or a list. "2 hours, or 120 minutes" is neither."""
    if alternative := _ALTERNATIVE.fullmatch(gap):
        return after.startswith(alternative["unit"]) or not re.match(r" [a-z]", after)
    if _CALCULATION.search(left) or _CALCULATION.search(right):
        return False
    if re.fullmatch(r"\**,? and (?:[a-z] ?= ?)?\**", gap):
        return True
    return gap == ", " and bool(re.match(r"\W*$|,? (?:or |and )?\0", after))


def _concluding(sentences: list[str], stating: list[int]) -> int:
    """Return which of the `stating` sentences holds the answer."""
    announcing = [index for index in stating if _ANNOUNCEMENT.search(sentences[index].rpartition(_MARK)[0])]
    if announcing and not any(map(_CORRECTION.search, sentences[announcing[-1] + 1 :])):
        return announcing[-1]
    return next((index for index in reversed(stating) if not _REMARK.search(sentences[index])), stating[-1])


def _are_rival_guesses(sentences: list[str], other: int, place: int) -> bool:
    """Return whether a neighbour of the concluding sentence offers another answer beside it."""
    if abs(other - place) != 1:
        return False
    both_doubt = all(re.search(_DOUBT, sentences[index]) for index in (other, place))
    return both_doubt or bool(_SECOND_GUESS.search(sentences[max(other, place)]))


def _chosen(claims: list[_Claim], given: set[str]) -> _Claim:
    """Return the claim that is a sentence's answer. `given` are the numbers of the question."""
    announced = [claim for claim in claims if _ANNOUNCEMENT.search(claim.before.rpartition(_MARK)[2])]
    if announced and not _WORKED_ON.match(announced[-1].after):
        return announced[-1]
    signs_of_an_aside: list[Callable[[_Claim], object]] = [
        lambda claim: _SYMBOL.fullmatch(claim.values[0]),
        lambda claim: not (claim.before.endswith("**") and claim.before.count("**") % 2),
        lambda claim: claim.before.count("(") > claim.before.count(")") or _IN_BRACKETS.fullmatch(claim.values[0]),
        lambda claim: _REASON.search(claim.before.partition(_MARK)[2]),
        lambda claim: not claim.before.rstrip().endswith("=") and given.issuperset(map(_digits, claim.values)),
        lambda claim: _CIRCUMSTANCE.search(claim.before) and not _CALCULATION.search(claim.values[0]),
    ]
    for is_aside in signs_of_an_aside:
        claims = [claim for claim in claims if not is_aside(claim)] or claims
    return claims[-1]


def _balanced(value: str) -> str:
    """Return a value without a bracket of the sentence around it."""
    if "[" in value or "]" in value:  # An interval may be half open.
        return value
    surplus = value.count("(") - value.count(")")
    if surplus > 0:
        return value.removeprefix("(")
    return value.removesuffix(")") if surplus else value


def _digits(value: str) -> str:
    return re.sub(r"[\\$€£¥₹,%]", "", value)
