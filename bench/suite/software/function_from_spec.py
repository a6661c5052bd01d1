"""Write a parser from its specification."""

from __future__ import annotations

import json
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import (
    lines_text,
    source_of,
)
from clawtree.bench.suite.outputs import Draft, Program

BRIEF = """
Our print dialog needs its page selection. Please implement `select_pages(text, total)` in `printing/pages.py`. It takes
what the user typed and the number of pages in the document, and returns the list of page numbers to print.
`printing/examples.json` has a few examples, but we will try many others. Keep it in that one file, with the standard
library only, and do not read or write files from it.

The text is a list of items separated by `$comma`. An item is a page such as `4`, or a range such as `2${dash}5` that
includes both ends. Pages are numbered from 1, and come out in the order typed.

- [1 spaces] Spaces are ignored wherever they are, and so are empty items.
- [1 repeats] A page that is selected again is printed only once, at its first place.
- [1 errors] Raise `ValueError` for a page or end of a range that is 0 or above `total`, and for a malformed item.
- [2 open] A range without a start, such as `${dash}3`, starts at 1. One without an end, such as `7$dash`, ends
  at `total`.
- [2 backwards] A range such as `5${dash}2` runs backwards.
- [3 steps] A range can end in a step: `1${dash}9/3` is every third page, from the range's start, so 1, 4, 7. A step of
  0 is malformed.
- [3 except] An item that starts with `!` takes its pages out of what has been selected so far. A later item can select
  them again, at its own place.
"""
OPTIONS = {"comma": (",", ";"), "dash": ("-", "..", ":")}
COMMA = DASH = ""  # The script that the solution writes has the task's values.
STUB = (
    'def select_pages(text: str, total: int) -> list:\n    """The pages to print."""\n    raise NotImplementedError\n'
)


def select_pages(text: str, total: int) -> list:
    pages: list = []
    items = text.split(COMMA)
    items = [item.replace(" ", "") for item in items if item.strip()]  # rule: spaces
    for item in items:
        removing, step = False, "1"
        removing, item = item.startswith("!"), item.removeprefix("!")  # rule: except
        item, step = item.split("/") if "/" in item and DASH in item else (item, step)  # rule: steps
        first, last = item.split(DASH) if DASH in item else (item, item)
        first, last = (first or "1", last or str(total)) if DASH in item else (first, last)  # rule: open
        if not (first + last + step).isdigit():
            raise ValueError(item)
        if not (0 < int(first) <= total and 0 < int(last) <= total):  # rule: errors
            raise ValueError(item)  # rule: errors
        way = 1
        way = 1 if int(first) <= int(last) else -1  # rule: backwards
        chosen = range(int(first), int(last) + way, way * int(step))
        pages = [page for page in pages if page not in chosen] if removing else [*pages, *chosen]
        pages = list(dict.fromkeys(pages))  # rule: repeats
    return pages


def _example(d: Draw, case: str) -> tuple[list[Any], Any]:
    total, dash = d.between(30, 60), d["dash"]
    low, step, single = d.between(3, 12), d.between(2, 4), d.between(24, total)
    high = low + d.between(4, 9)
    span, inner = list(range(low, high + 1)), low + d.between(1, 3)
    rest = [page for page in span if page not in (inner, inner + 1)]
    plain = f"{low}{dash}{high}"
    wrong = ["0", f"{total + 1}", f"{low}{dash}{total + 2}", "x", f"1{dash}2{dash}3", *[f"{plain}/0"] * d.has("steps")]
    choices: dict[str, list[tuple[list[str], Any]]] = {
        "spaces": [([f" {low} {dash} {high}"], span), (["", plain, " "], span)],
        "repeats": [([f"{inner}", f"{inner + 1}", plain], [inner, inner + 1, *rest]), ([plain, f"{single}"], span)],
        "errors": [([d.pick(wrong)], None), ([d.pick(wrong[:3])], None), ([plain], span)],
        "open": [([f"{dash}{low}"], [*range(1, low + 1)]), ([f"{single}{dash}"], [*range(single + 1, total + 1)])],
        "backwards": [([f"{high}{dash}{low}"], span[::-1])],
        "steps": [([f"{plain}/{step}"], span[::step]), ([f"{high}{dash}{low}/{step}"], span[::-step])],
        "except": [([plain, f"!{inner}{dash}{inner + 1}", f"{inner}"], [*rest, inner]), ([f"!{inner}", plain], span)],
    }
    items, pages = d.pick(choices[case])
    text = d["comma"].join([str(single), *items])
    return [text, total], {"raises": "ValueError"} if pages is None else [single, *pages]


def build(d: Draw) -> Draft:
    rules = [rule for rule in d.rules if d.has(rule)]
    examples = [_example(d, rule) for rule in rules if rule != "errors"][::2]
    shown = [{"text": text, "total": total, "pages": pages} for (text, total), pages in examples]
    groups = [[_example(d, rule) for _ in range(10)] for rule in rules]
    redraw_unless(all(any(isinstance(result, list) for _, result in group) for group in groups))
    files = {"printing/pages.py": STUB, "printing/examples.json": lines_text([json.dumps(shown)])}
    return Draft(files, [Program.of("printing/pages.py", "select_pages", groups)])


def solve(w: Desk) -> None:
    constants = f"COMMA = {w['comma']!r}\nDASH = {w['dash']!r}\n"
    w.files["printing/pages.py"] = f"{constants}\n\n{source_of(select_pages, w.follows)}"
