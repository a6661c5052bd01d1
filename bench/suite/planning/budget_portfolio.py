"""Choose the most valuable set of projects. Any optimal set is right."""

from __future__ import annotations

from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import (
    Row,
    csv_text,
    json_text,
)
from clawtree.bench.suite.outputs import Draft, Plan

BRIEF = """
We have more proposals than money. Please choose the projects from `input/proposals.csv` that give the highest total
`benefit` within the limits in `input/limits.json`. A project is funded whole or not at all. I need the true optimum; if
several selections tie, any of them is fine.

- [1 budget] The total `cost` must not exceed the budget.
- [1 requires] A project with an entry in `requires` can be funded only if that project is funded too.
- [1 mandatory] The project named as mandatory must be funded.
- [2 people] The total `engineers` must not exceed the number that we have.
- [2 rivals] Of projects that share a non-blank `alternative_group`, at most one can be funded.
- [3 fairness] Every department must get at least one project.
- [3 synergy] If both projects of a row in `input/synergies.csv` are funded, add its `extra` to the total benefit. It is
  negative where they overlap.

Write `output/funded.csv` with the columns project, cost, with one row for each funded project.
"""
OPTIONS: dict[str, Any] = {}


def _benefit(chosen: set[str], facts: dict[str, Any]) -> int:
    """0 for a selection that breaks a rule."""
    projects = [facts["projects"][name] for name in chosen]
    groups = [project["group"] for project in projects if project["group"]]
    allowed = (
        facts["mandatory"] in chosen
        and sum(project["cost"] for project in projects) <= facts["budget"]
        and sum(project["engineers"] for project in projects) <= facts["engineers"]
        and all(project["requires"] in chosen for project in projects if project["requires"])
        and len(set(groups)) == len(groups)
        and len({project["department"] for project in projects}) >= facts["departments"]
    )
    extra = sum(extra for first, second, extra in facts["synergies"] if first in chosen and second in chosen)
    return allowed * (sum(project["benefit"] for project in projects) + extra)


def judge(rows: list[Row], facts: dict[str, Any]) -> float:
    """Credit starts at four fifths of the optimum."""
    chosen = {row["project"] for row in rows}
    priced = all(float(row["cost"]) == facts["projects"][row["project"]]["cost"] for row in rows)
    share = _benefit(chosen, facts) / facts["best"] if len(rows) == len(chosen) else 0
    return 1.0 if share == 1 and priced else 0.7 * (share - 0.8) / 0.2


def build(d: Draw) -> Draft:
    names, departments = d.shuffled(d.ids("P", d.by_level(11, 12, 13))), d.words(3)
    projects: dict[str, dict[str, Any]] = {}
    for at, name in enumerate(names):
        cost = d.between(20, 60)
        # Only the rules force the first four in, and only the rules keep some of the next four out.
        gain = d.between(5, 9) if at < 4 else d.between(24, 30) if at < 8 else d.between(14, 22)
        projects[name] = {
            "department": departments[2] if at in (2, 3) else departments[at % 2],
            "cost": cost,
            "benefit": cost * gain // 10,
            "engineers": d.between(3, 6) if 4 <= at < 8 else d.between(1, 3),
            "requires": {4: names[1], 8: names[9]}.get(at, ""),
            "group": {5: "A", 6: "A", 9: "B", 10: "B"}.get(at, "") if d.has("rivals") else "",
        }
    limits = {"budget": d.between(210, 250), "mandatory": names[0]}
    limits["engineers"] = d.between(13, 16) if d.has("people") else 99
    synergies = [[*d.some(names[2:], 2), d.pick([1, -1]) * d.between(20, 50)] for _ in range(5 * d.has("synergy"))]
    facts: dict[str, Any] = {**limits, "projects": projects, "synergies": synergies}
    facts["departments"] = 3 * d.has("fairness")
    affordable = [({names[0]}, projects[names[0]]["cost"])]
    for name in names[1:]:
        grown = (({*chosen, name}, cost + projects[name]["cost"]) for chosen, cost in affordable)
        affordable += [option for option in grown if option[1] <= facts["budget"]]
    facts["best"] = max(_benefit(chosen, facts) for chosen, _ in affordable)
    redraw_unless(facts["best"] and len({frozenset(row[:2]) for row in synergies}) == len(synergies))
    header = "id,department,cost,benefit,engineers,requires,alternative_group"
    files = {
        "input/proposals.csv": csv_text(header, [[name, *projects[name].values()] for name in sorted(names)]),
        "input/limits.json": json_text({k: v for k, v in limits.items() if k != "engineers" or d.has("people")}),
    }
    if synergies:
        files["input/synergies.csv"] = csv_text("first,second,extra", synergies)
    return Draft(files, [Plan("output/funded.csv", "project,cost", __name__, facts)])


def solve(w: Desk) -> None:
    limits, proposals = w.load("input/limits.json"), w.rows("input/proposals.csv")
    synergies = w.rows("input/synergies.csv") if w.follows("synergy") else []
    departments = {row["department"] for row in proposals if w.follows("fairness")}
    options: list[tuple[dict[str, Row], int, int, int]] = [({}, 0, 0, 0)]
    for row in sorted(proposals, key=lambda row: row["id"] != limits["mandatory"]):
        group = row["alternative_group"] if w.follows("rivals") else ""
        cost, people, benefit = int(row["cost"]), int(row["engineers"]), int(row["benefit"])
        grown = [
            ({**chosen, row["id"]: row}, spent + cost, busy + people, gained + benefit)
            for chosen, spent, busy, gained in options
            if spent + cost <= limits["budget"] + 30 * (not w.follows("budget"))
            if not w.follows("people") or busy + people <= limits["engineers"]
            if not group or all(other["alternative_group"] != group for other in chosen.values())
        ]
        options = grown if w.follows("mandatory") and row["id"] == limits["mandatory"] else options + grown

    def worth(option: tuple[dict[str, Row], int, int, int]) -> int:
        chosen, _, _, gained = option
        if w.follows("requires") and any(row["requires"] not in ("", *chosen) for row in chosen.values()):
            return 0
        extra = sum(int(row["extra"]) for row in synergies if row["first"] in chosen and row["second"] in chosen)
        return gained + extra if departments <= {row["department"] for row in chosen.values()} else 0

    w.table(
        "output/funded.csv", "project,cost", [[name, row["cost"]] for name, row in max(options, key=worth)[0].items()]
    )
