"""The process that compares answers with math-verify. It reads one JSON request a line, and prints 0 or 1 for each.

A reply such as 9^9^9^9 keeps SymPy busy in C for ever, so the kernel ends this process at its limit. That limit is in
CPU time, so that a node's load never becomes a reward.
"""

import json
import logging
import re
import resource
import signal
import sys
from decimal import Decimal
from typing import Any

from math_verify import parse, verify
from sympy import Add, Expr, Integer, Mul, Pow, UnevaluatedExpr, preorder_traversal

from clawtree.bench.scoring.answers.extraction import final_answer, last_boxed, matches_exactly
from clawtree.bench.scoring.answers.prose import stated_values

MAX_MEMORY_BYTES = 2 << 30
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3,}|\b(?:is|it|so|of|to|be|we|he|no|ok)\b", re.IGNORECASE)
_TEXT = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end)\s*\{[^{}]*\}")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\\[, ]|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_UNIT = re.compile(r"[€£¥₹]|\^?°$|(?<=\d) ?(?:[ckm]m|ft)(?:\^[23]|[²³])$")
_SPACED_THOUSANDS = re.compile(r"-?\d{1,3}(?: \d{3})+")
_MIXED_NUMBER = re.compile(r"(-?\d+) (\d+)/(\d+)")
_SCIENTIFIC = re.compile(r"-?(?!\d+e[+-][1-9]$)\d+(?:\.\d+)?[eE][+-]?\d{1,3}")
"""A number such as 1.5e-7. In `2e-1`, e is Euler's number."""
_SEVERAL_NUMBERS = re.compile(r"-?[\d.]+(?:\s+[\d.]+)+")
_ONE_WORD = re.compile(r"no|(?=[a-z]*[aeiou])(?!abc)[a-z]{3,}", re.IGNORECASE)
"""An answer such as `Yes` or `even`, as opposed to `xy`, `xyz` or `abc`."""
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALED = re.compile(rf"(?<![\d,.])(\d+(?:\.\d+)?) ({'|'.join(_SCALES)})\b")
_TINY = 1e-4
"""Below this, the six decimals that math-verify compares hold fewer than three of a number's digits."""


def is_equivalent(answer: str, reply: str, question: str = "") -> bool:
    """Return whether two final answers have one value. For a whole number, `19 + 7` is the question and no answer."""
    if _ONE_WORD.fullmatch(final_answer(answer)):  # math-verify would read it as a product of variables.
        return matches_exactly(answer.casefold(), reply.casefold())
    in_digits = _SCALED.sub(lambda found: format((Decimal(found[1]) * _SCALES[found[2]]).normalize(), "f"), reply)
    if in_digits != reply and is_equivalent(answer, in_digits, question):  # It may also ask how many millions.
        return True
    stated = _parse(_values(answer, question, prose_words=4))
    given = _values(reply, question, prose_words=1)
    if len(given) > 1 and all(_have_one_value(stated, _parse([each])) for each in given):  # As in "0.5 or 1/2".
        return True
    return _have_one_value(stated, _parse(given))


def _have_one_value(stated: list[Any], given: list[Any]) -> bool:
    if any(isinstance(each, Integer) for each in stated) and any(map(_is_unworked, given)):
        return False
    if stated and given and _differ_though_tiny(stated[0], given[0]):
        return False
    return verify(stated, given, timeout_seconds=None)


def _differ_though_tiny(stated: Any, given: Any) -> bool:
    """Return whether two tiny numbers, which math-verify may both round to 0, are over half a per cent apart."""
    if not all(isinstance(each, Expr) and each.is_comparable for each in (stated, given)):
        return False
    return bool(abs(stated) < _TINY and abs(stated - given) > abs(stated) / 200)


def _is_unworked(value: Any) -> bool:
    """Return whether a value is arithmetic on several numbers. A sign or a per cent is none."""
    if not isinstance(value, Add | Mul | Pow) or value.has(UnevaluatedExpr):
        return False
    return sum(part.is_Number and part != -1 for part in preorder_traversal(value)) > 1 or isinstance(value, Add)


def _values(text: str, question: str, prose_words: int) -> list[str]:
    """Return the values of a text's final answer, which is prose if it has `prose_words` words, and else a formula."""
    final = _respell_numbers(final_answer(text).removesuffix(".").strip("*` "))
    is_formula = "$" not in final and "\n" not in final and len(_WORD.findall(_TEXT.sub("", final))) < prose_words
    if is_formula or last_boxed(text) is not None or _SEVERAL_NUMBERS.fullmatch(final):
        parts = final.split(" or ")
        return parts if all(part.count("{") == part.count("}") for part in parts) else [final]
    is_marked = final_answer(text) != text.strip()
    return [_respell_numbers(value) for value in stated_values(final, question, is_marked)]


def _parse(values: list[str]) -> list[Any]:
    """Parse one formula, or several as a set.

    math-verify finds LaTeX only within delimiters, and would read `2\\sqrt{3}` as 2. So a formula is boxed.
    """
    formula = ", ".join(values)
    if _SEVERAL_NUMBERS.fullmatch(formula):  # math-verify would add them up.
        return [formula]
    return parse(rf"\boxed{{{formula}}}", parsing_timeout=None) if values else []


def _respell_numbers(text: str) -> str:
    """Rewrite the usual ways to write a number that math-verify reads as another."""
    text = _THIN_SPACE.sub("", text.replace("\N{MINUS SIGN}", "-"))
    text = _UNIT.sub("", text).strip()
    if _SPACED_THOUSANDS.fullmatch(text):
        return text.replace(" ", "")
    if _SCIENTIFIC.fullmatch(text):
        return format(Decimal(text), "f")
    mixed = _MIXED_NUMBER.fullmatch(text)
    return mixed.expand(r"\1\\frac{\2}{\3}") if mixed else text


def main(cpu_s: float) -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for its owner, with whose pipe it ends.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    answers = sys.stdout
    sys.stdout = sys.stderr  # The LaTeX parser prints.
    if not is_equivalent("0.5", r"\frac{1}{2}"):  # math-verify hides its own errors, a broken install's too.
        sys.exit("math-verify cannot parse LaTeX")
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, cpu_s)
        print(int(is_equivalent(*json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
