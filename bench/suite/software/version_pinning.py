"""Pin the newest release that every service accepts."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    csv_text,
    json_text,
    lines_text,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Our services are moving to one shared lock file. Each file in `input/services/` lists packages with constraints, which
are separated by commas and use `>=`, `<`, `<=` and `!=`. `input/index.json` has the releases. For each package that any
service needs, pick the highest release that meets the constraints of all the services.

- [1 numeric] Versions compare number by number, so 1.10.0 is above 1.9.0.
- [1 yanked] Releases marked `yanked` cannot be used.
- [1 comments] Everything from a `#` to the end of its line is a comment.
- [2 shorthand] `^1.4.2` means at least 1.4.2 and below 2.0.0. `~1.4.2` means at least 1.4.2 and below 1.5.0.
- [2 names] Package names match in any letter case, and `_` is the same as `-`.
- [3 runtime] We run Python 3.$python, so a release whose `min_python` is higher cannot be used.
- [3 advisories] Neither can a release in a range of `input/advisories.csv`: from `introduced` up to, but not including,
  `fixed`.

Write `output/lock.csv` with the columns package, version, with names as in the index. Where no release fits, write
`conflict` as the version.
"""
OPTIONS = {"python": (9, 10, 11)}
Version = tuple[int, ...]


def _text(version: Version) -> str:
    return ".".join(map(str, version))


def build(d: Draw) -> Draft:
    services: dict[str, list[str]] = {name: [] for name in d.some(["api", "worker", "admin", "billing"], 3)}
    cases = d.cases(d.by_level(12, 16, 20), "plain numeric yanked comments shorthand names runtime advisories conflict")
    index, advisories, rows = {}, [], []
    for word, case in zip(d.words(len(cases)), cases):
        name, major = f"{word}-{d.pick(['client', 'utils', 'codec'])}", d.between(1, 5)
        minor = d.between(10, 12) if case == "numeric" else d.between(3, 8)
        older = [(major, minor - 2, d.between(0, 5)), (major, minor - 1, d.between(0, 5))]
        best, tempting, beyond = (major, minor, d.between(0, 4)), (major, minor, d.between(5, 9)), (major, minor + 1, 0)
        releases = {
            version: {"version": _text(version), "yanked": False, "min_python": f"3.{d.between(7, d['python'])}"}
            for version in [*older, best, tempting, beyond, (major + 1, 0, 0)]
        }
        floor = f"^{_text(older[0])}" if d.trap("shorthand") else f">={_text(older[0])}"
        ceiling = f"<{_text(beyond)}"
        demands = {
            "plain": [f"{floor},{ceiling}", f"!={_text(tempting)}"],
            "numeric": [floor, f"<={_text(best)}"],
            "comments": [f"{floor}  # was <{_text(older[1])}", f"<{_text(tempting)}"],
            "shorthand": [f"~{_text(best)}", f"{floor},!={_text(tempting)}"],
            "names": [f"{floor},{ceiling}", f"<{_text(tempting)}"],
            "conflict": [f">={_text(beyond)}", f"<={_text(tempting)}"],
        }.get(case, [floor, ceiling])
        releases[tempting]["yanked"] = case == "yanked"
        if case == "runtime":
            releases[tempting]["min_python"] = f"3.{d['python'] + d.between(1, 2)}"
        if case == "advisories" or d.trap("advisories"):
            advisories.append([name, *map(_text, (tempting, beyond) if case == "advisories" else (older[1], best))])
        spellings = [name, d.pick([name.title(), name.replace("-", "_")]) if case == "names" else name]
        for service, spelling, demand in zip(d.some(services, 2), spellings, demands):
            services[service].append(f"{spelling} {demand}")
        index[name] = d.shuffled(releases.values())
        rows.append([name, "conflict" if case == "conflict" else _text(best)])
    files = {f"input/services/{name}.txt": lines_text(sorted(lines)) for name, lines in services.items()}
    files["input/index.json"] = json_text(index)
    if advisories:
        files["input/advisories.csv"] = csv_text("package,introduced,fixed", advisories)
    return Draft(files, [Table("output/lock.csv", "package,version", rows)])


def solve(w: Desk) -> None:
    def parsed(text: str) -> Version:
        return tuple(map(int, text.split(".")))

    def meets(version: Version, operator: str, bound: Version) -> bool:
        if operator in "^~":
            shared = "^~".index(operator) + 1 if w.follows("shorthand") else 0
            return version >= bound and version[:shared] == bound[:shared]
        return {">=": version >= bound, "<": version < bound, "<=": version <= bound, "!=": version != bound}[operator]

    demands: dict[str, list[tuple[str, Version]]] = defaultdict(list)
    for line in (line for path in w.paths("input/services") for line in w.lines(path)):
        name, _, rest = (line.partition("#")[0] if w.follows("comments") else line).partition(" ")
        name = name.lower().replace("_", "-") if w.follows("names") else name
        demands[name] += [(operator, parsed(bound)) for operator, bound in re.findall(r"([<>=!^~]+)([\d.]+)", rest)]
    advisories = w.rows("input/advisories.csv") if w.follows("advisories") else []
    rows = []
    for name, releases in w.load("input/index.json").items():
        unsafe = [(parsed(row["introduced"]), parsed(row["fixed"])) for row in advisories if row["package"] == name]
        usable = [
            release["version"]
            for release in releases
            if not (w.follows("yanked") and release["yanked"])
            if not (w.follows("runtime") and parsed(release["min_python"]) > (3, w["python"]))
            if not any(low <= parsed(release["version"]) < high for low, high in unsafe)
            if all(meets(parsed(release["version"]), *demand) for demand in demands[name])
        ]
        order: Any = parsed if w.follows("numeric") else str
        rows.append([name, max(usable, key=order, default="conflict")])
    w.table("output/lock.csv", "package,version", rows)
