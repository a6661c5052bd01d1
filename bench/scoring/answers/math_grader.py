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
from typing import Any

from math_verify import parse, verify
from sympy import Add, Integer, Mul, Pow, UnevaluatedExpr, preorder_traversal

from clawtree.bench.scoring.answers.extraction import final_answer, last_boxed

MAX_MEMORY_BYTES = 2 << 30
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3,}|\b(?:is|it|so|of|to|be|we|he|no|ok)\b", re.IGNORECASE)
_TEXT = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end)\s*\{[^{}]*\}")


def is_equivalent(answer: str, reply: str) -> bool:
    """Return whether two final answers have one value. For a whole number, `19 + 7` is the question and no answer."""
    stated = _read(answer, prose_words=4)
    given = _read(reply, prose_words=1)
    if any(isinstance(each, Integer) for each in stated) and any(map(_is_unworked, given)):
        return False
    return verify(stated, given, timeout_seconds=None)


def _is_unworked(value: Any) -> bool:
    """Return whether a value is arithmetic on several numbers. A sign or a per cent is none."""
    if not isinstance(value, Add | Mul | Pow) or value.has(UnevaluatedExpr):
        return False
    return sum(part.is_Number and part != -1 for part in preorder_traversal(value)) > 1 or isinstance(value, Add)


def _read(text: str, prose_words: int) -> list[Any]:
    """Parse a text's final answer, which is prose if it has `prose_words` words, and otherwise a bare formula.

    math-verify finds LaTeX only within delimiters, and would read `2\\sqrt{3}` as 2. So a formula is boxed.
    """
    final = final_answer(text).removesuffix(".").strip("*` ")
    is_formula = "$" not in final and "\n" not in final and len(_WORD.findall(_TEXT.sub("", final))) < prose_words
    if is_formula or last_boxed(text) is not None:
        return parse(rf"\boxed{{{final}}}", parsing_timeout=None)
    return parse(final, parsing_timeout=None)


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
