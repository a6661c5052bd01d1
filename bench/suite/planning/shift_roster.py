"""Fill a roster under constraints. Any roster that meets them is right."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import (
    Row,
    csv_text,
    json_text,
    lines_text,
)
from clawtree.bench.suite.outputs import Draft, Plan

BRIEF = """
Could you draw up next week's roster for the shop? Every shift in `input/shifts.csv` needs exactly two different people
from `input/staff.json`. There is at least one roster that meets all the rules, and any such roster will do.

- [1 available] People work only the shifts in their `available` list.
- [1 limit] Nobody works more than their `max_shifts`.
- [1 double] Nobody works both shifts of one day.
- [2 keys] Every shift needs at least one `keyholder`.
- [2 rest] Whoever works a late shift cannot work the next day's early shift.
- [3 apart] The two people on a line of `input/keep_apart.txt` must never share a shift.
- [3 streak] Nobody works three days in a row.

Write `output/roster.csv` with the columns shift, person, with one row for each person on each shift.
"""
OPTIONS: dict[str, Any] = {}
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat"]
SHIFTS = [f"{day}-{part}" for day in DAYS for part in ("early", "late")]


def _faults(roster: dict[int, list[str]], facts: dict[str, Any]) -> int:
    """The roster has people by the shift's place in the week."""
    staff = facts["staff"]
    found: Counter[str] = Counter()
    for shift, people in roster.items():
        found["available"] += sum(SHIFTS[shift] not in staff[name]["available"] for name in people)
        found["keys"] += not any(staff[name]["keyholder"] for name in people)
        found["apart"] += sorted(people) in facts["apart"]
        found["rest" if shift % 2 else "double"] += len({*people} & {*roster.get(shift + 1, [])})
    for name, person in staff.items():
        days = [shift // 2 for shift, people in roster.items() if name in people]
        found["limit"] += max(0, len(days) - person["max_shifts"])
        found["streak"] += sum(day + 1 in days and day + 2 in days for day in days)
    return sum(found[rule] for rule in facts["rules"])


def judge(rows: list[Row], facts: dict[str, Any]) -> float:
    """Each broken rule, gap or surplus row costs a fifth."""
    known = {
        (row["shift"], row["person"]) for row in rows if row["shift"] in SHIFTS and row["person"] in facts["staff"]
    }
    roster = {at: [name for shift, name in known if shift == SHIFTS[at]] for at in range(len(SHIFTS))}
    misfits = len(rows) - len(known) + sum(abs(len(people) - 2) for people in roster.values())
    return 1 - (misfits + _faults(roster, facts)) / 5


def build(d: Draw) -> Draft:
    names = sorted(person.split()[0] for person in d.people(10))
    keyholders = d.some(names, 5)
    planted: list[list[str]] = []
    for shift in range(len(SHIFTS)):
        worked = [{name for pair in planted[day * 2 : day * 2 + 2] for name in pair} for day in range(shift // 2)]
        tired = {*(planted[-1] if planted else []), *(worked[-1] & worked[-2] if len(worked) > 1 else [])}
        rested = [name for name in d.shuffled(names) if name not in tired]
        rested.sort(key=lambda name: name not in keyholders)
        redraw_unless(rested[0] in keyholders)
        planted.append(sorted([rested[0], d.pick(rested[1:][-4:])]))
    staff = {
        name: {
            "keyholder": name in keyholders,
            "max_shifts": max(1, sum(name in pair for pair in planted) + d.between(0, 1)),
            "available": [shift for shift, pair in zip(SHIFTS, planted) if name in pair or d.chance(0.3)],
        }
        for name in names
    }
    apart = d.some([list(pair) for pair in itertools.combinations(names, 2) if list(pair) not in planted], 8)
    files = {
        "input/staff.json": json_text(staff),
        "input/shifts.csv": csv_text("shift,hours", zip(SHIFTS, itertools.cycle(["07:00-15:00", "15:00-23:00"]))),
    }
    if d.has("apart"):
        files["input/keep_apart.txt"] = lines_text(map(", ".join, apart))
    facts = {"staff": staff, "apart": apart, "rules": [rule for rule in d.rules if d.has(rule)]}
    return Draft(files, [Plan("output/roster.csv", "shift,person", __name__, facts)])


def solve(w: Desk) -> None:
    staff, shifts = w.load("input/staff.json"), [row["shift"] for row in w.rows("input/shifts.csv")]
    apart = [set(line.split(", ")) for line in w.lines("input/keep_apart.txt")] if w.follows("apart") else []

    def pairs(shift: str) -> list[tuple[str, str]]:
        free = [name for name in staff if shift in staff[name]["available"] or not w.follows("available")]
        allowed = [pair for pair in itertools.combinations(free, 2) if set(pair) not in apart]
        return [pair for pair in allowed if any(staff[name]["keyholder"] for name in pair) or not w.follows("keys")]

    def can_take(name: str, at: int) -> bool:
        days = {other // 2 for other in taken[name]}
        problems = {
            "limit": len(taken[name]) >= staff[name]["max_shifts"],
            "double": at // 2 in days,
            "rest": at + (1 if at % 2 else -1) in taken[name],
            "streak": any({at // 2 + a, at // 2 + b} <= days for a, b in ((-2, -1), (-1, 1), (1, 2))),
        }
        return not any(w.follows(rule) for rule, broken in problems.items() if broken)

    def fill(choices: dict[int, list[tuple[str, str]]], steps: Iterator[bool]) -> bool:
        if not choices:
            return True
        at = min(choices, key=lambda shift: len(choices[shift]))
        spare = {name: staff[name]["max_shifts"] - len(taken[name]) for name in staff}
        for pair in sorted(choices[at], key=lambda pair: -spare[pair[0]] - spare[pair[1]]) if restart else choices[at]:
            if not next(steps, False):
                break
            for name in pair:
                taken[name].append(at)
            barred = {other: {name for name in pair if not can_take(name, other)} for other in choices if other != at}
            if fill({other: list(filter(names.isdisjoint, choices[other])) for other, names in barred.items()}, steps):
                return True
            for name in pair:
                taken[name].pop()
        return False

    taken: dict[str, list[int]] = {name: [] for name in staff}
    # A search can stay lost for minutes after a bad early choice, so it starts afresh, in another order.
    for restart in itertools.count():
        redraw_unless(restart < 10)
        shuffled = Draw(restart, 1).shuffled
        steps = itertools.repeat(True, 30 * (restart + 1))
        if fill({at: shuffled(pairs(shift)) for at, shift in shuffled(enumerate(shifts))}, steps):
            break
    w.table("output/roster.csv", "shift,person", [[shifts[at], name] for name in staff for at in taken[name]])
