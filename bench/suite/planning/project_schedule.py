"""Date a project's tasks on a working calendar."""

from __future__ import annotations

import re
from datetime import date
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    csv_text,
    json_text,
    lines_text,
    shifted,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Please put dates on our project plan. The tasks are in `input/tasks.csv`, and the kick-off day is in
`input/calendar.json`. A task takes `days` working days, the first being its start and the last its finish. Start each
task on the earliest working day that the rules allow, and not before the kick-off. Any number can run at once.

- [1 after] A task starts only after the finish day of every task in its `needs`, which are separated by `;`.
- [1 weekends] Saturdays and Sundays are not working days.
- [1 holidays] Neither are the holidays in the calendar file.
- [2 lag] A need such as `T1234+2` means that two full working days must pass between that finish and this start.
- [2 earliest] A task cannot start before its `not_before` date, if it has one.
- [3 together] A need such as `with T1234` is different: this task may start on the day that one starts, or later.
- [3 changes] `input/changes.txt` has new estimates, oldest first. A task's latest one replaces its `days`.

Write `output/schedule.csv` with the columns task, start, finish, with dates as YYYY-MM-DD.
"""
OPTIONS: dict[str, Any] = {}


def build(d: Draw) -> Draft:
    monday = d.monday()
    weekdays = [shifted(monday, n) for n in range(d.between(0, 4), 500) if n % 7 < 5]
    holidays = sorted(d.some(weekdays[6:30], 3))
    workdays = [day for day in weekdays if day not in holidays]
    spans: dict[str, tuple[int, int]] = {}
    tasks, changes = [], []
    for task in d.shuffled(d.ids("T", d.by_level(12, 16, 22))):
        start, days, needs, not_before = 0, d.between(1, 6), [], ""
        for other in d.some(list(spans)[-6:], d.between(1, 2)):
            lag = d.between(1, 3) if d.trap("lag", 0.25) else 0
            together = d.trap("together", 0.2)
            needs.append(f"with {other}" if together else f"{other}+{lag}" if lag else other)
            start = max(start, spans[other][0] if together else spans[other][1] + 1 + lag)
        if d.trap("earliest", 0.2):
            not_before = shifted(workdays[start], d.between(-3, 6))
            start = max(start, sum(day < not_before for day in workdays))
        tasks.append(
            [task, f"{d.pick(['Design', 'Build', 'Test'])} {d.words(1)[0]}", days, ";".join(needs), not_before]
        )
        for _ in range(d.between(1, 2) * d.trap("changes", 0.2)):
            days = d.between(2, 9)
            changes.append(f"{d.people(1)[0]} now expects {task} to take {days} days.")
        spans[task] = start, start + days - 1
    files = {
        "input/tasks.csv": csv_text("id,title,days,needs,not_before", sorted(tasks)),
        "input/calendar.json": json_text({"kick_off": workdays[0], "holidays": holidays}),
    }
    if d.has("changes"):
        files["input/changes.txt"] = lines_text(changes)
    rows = [[task, workdays[start], workdays[finish]] for task, (start, finish) in spans.items()]
    return Draft(files, [Table("output/schedule.csv", "task,start,finish", rows)])


def solve(w: Desk) -> None:
    calendar, tasks = w.load("input/calendar.json"), {row["id"]: row for row in w.rows("input/tasks.csv")}
    for task, days in re.findall(r"(T\d+) to take (\d+)", w.files["input/changes.txt"]) if w.follows("changes") else []:
        tasks[task]["days"] = days

    def advance(day: str, working_days: int) -> str:
        while working_days:
            day = shifted(day, 1)
            weekend = w.follows("weekends") and date.fromisoformat(day).weekday() > 4
            working_days -= not (weekend or (w.follows("holidays") and day in calendar["holidays"]))
        return day

    dates: dict[str, tuple[str, str]] = {}

    def place(task: str) -> tuple[str, str]:
        if task not in dates:
            bounds = [calendar["kick_off"], tasks[task]["not_before"] if w.follows("earliest") else ""]
            for together, other, lag in re.findall(r"(with )?(T\d+)\+?(\d*)", tasks[task]["needs"]):
                wait = w.follows("after") + int(lag or 0) * w.follows("lag")
                bounds.append(place(other)[0] if together and w.follows("together") else advance(place(other)[1], wait))
            start = advance(shifted(max(bounds), -1), 1)
            dates[task] = start, advance(start, int(tasks[task]["days"]) - 1)
        return dates[task]

    w.table("output/schedule.csv", "task,start,finish", [[task, *place(task)] for task in tasks])
