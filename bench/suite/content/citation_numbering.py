"""Turn a manuscript's citation keys into numbers."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    csv_text,
    lines_text,
)
from clawtree.bench.suite.outputs import Draft, Table, Text

BRIEF = """
The journal wants numbered citations. `input/paper.md` cites like `[@key]` or `[@key1; @key2]`, and the keys are in
`input/library.csv`. Please write `output/paper.md`: the same text, line for line, with numbers in place of the keys, as
in `[4]` or `[2, 7]`. Do not add a reference list to it.

- [1 order] Number the works from 1, in the order in which they are first cited, reading from left to right.
- [1 sorted] Within one pair of brackets, list the numbers in ascending order, each once.
- [1 unknown] A key that is not in the library gets no number. Write one `?` after the numbers, as in `[2, ?]` or `[?]`.
- [2 doi] Keys with the same DOI, ignoring letter case, are one work and share a number.
- [2 code] Text between backticks shows syntax. It stays as it is, and cites nothing.
- [3 ranges] Write three or more consecutive numbers as a range with a plain hyphen, as in `[1, 3-5, 8]`.
- [3 include] A line `!include NAME` is replaced by the lines of `input/NAME`, whose citations count at that place.

Also write `output/references.csv` with the columns number, doi, citations: each cited work's DOI in lower case, and
the number of pairs of brackets that cite it.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "number,doi,citations"
CLAIMS = [
    "Growth of {} slows in dry years {}.",
    "The {} survey found the opposite {}.",
    "Sampling at the {} site follows earlier work {}.",
    "Few studies cover the {} basin {}, and none is recent.",
    "Our {} model extends a known result {}.",
]


def build(d: Draw) -> Draft:
    keys = [f"{word}{d.between(1998, 2024)}" for word in d.words(24)]
    works = {key: f"10.5555/j.{code}" for key, code in zip(keys[:-5], d.shuffled(d.ids("env", 19)))}
    twins = {key: d.pick(list(works.values())[:8]) for key in keys[-5:-2] if d.has("doi")}
    library = [[key, f"Notes on {d.words(1)[0]}", doi] for key, doi in works.items()]
    library += [[key, f"Notes on {d.words(1)[0]} (preprint)", doi.upper()] for key, doi in twins.items()]
    works.update(twins)
    cited: Counter[str] = Counter()
    before, after = ["# Field notes", ""], ["# Field notes", ""]
    for case in d.cases(d.by_level(12, 16, 22), "one many many many unknown code"):
        chosen = d.some(works, 1 if case == "one" else d.between(2, 4))
        if case == "code":
            before.append(f"In the source files we write `[@{chosen[0]}]` for this.")
            after.append(before[-1])
            continue
        dois = list(dict.fromkeys(works[key] for key in chosen))
        cited.update(dois)
        numbers = sorted(list(cited).index(doi) + 1 for doi in dois)
        parts = []
        for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            run = [str(number) for _, number in pairs]
            parts += [f"{run[0]}-{run[-1]}"] if d.has("ranges") and len(run) > 2 else run
        if case == "unknown":
            chosen.insert(d.between(0, len(chosen)), d.pick(keys[-2:]))
            parts.append("?")
        claim, topic = d.pick(CLAIMS), d.words(1)[0]
        before.append(claim.format(topic, f"[@{'; @'.join(chosen)}]"))
        after.append(claim.format(topic, f"[{', '.join(parts)}]"))
    files = {"input/library.csv": csv_text("key,title,doi", sorted(library))}
    if d.has("include"):
        files["input/methods.md"], before[6:12] = lines_text(before[6:12]), ["!include methods.md"]
    files["input/paper.md"] = lines_text(before)
    rows = [[number, *work] for number, work in enumerate(cited.items(), 1)]
    return Draft(files, [Text("output/paper.md", lines_text(after)), Table("output/references.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    library = {
        row["key"]: row["doi"].lower() if w.follows("doi") else row["doi"] for row in w.rows("input/library.csv")
    }
    text = w.files["input/paper.md"]
    if w.follows("include"):
        text = re.sub(r"!include (.*)\n", lambda found: w.files[f"input/{found[1]}"], text)
    order = [] if w.follows("order") else list(dict.fromkeys(library.values()))
    counts: Counter[str] = Counter()

    def numbered(found: re.Match[str]) -> str:
        if found[0].startswith("`"):
            return found[0]
        keys = re.findall(r"@(\w+)", found[0])
        dois = list(dict.fromkeys(library[key] for key in keys if key in library))
        order.extend([doi for doi in dois if doi not in order])
        counts.update(dois)
        numbers = [order.index(doi) + 1 for doi in dois]
        runs: list[list[int]] = []
        for number in sorted(numbers) if w.follows("sorted") else numbers:
            if runs and runs[-1][-1] == number - 1 and w.follows("ranges"):
                runs[-1].append(number)
            else:
                runs.append([number])
        parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
        return f"[{', '.join(parts + ['?'] * (w.follows('unknown') and not set(keys) <= set(library)))}]"

    w.files["output/paper.md"] = re.sub(r"`.*?`|\[@.*?\]" if w.follows("code") else r"\[@.*?\]", numbered, text)
    w.table("output/references.csv", HEADER, [[order.index(doi) + 1, doi, count] for doi, count in counts.items()])
