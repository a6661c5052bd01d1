"""Say which scheduled jobs a maintenance window will miss."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import json_text, lines_text
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
The batch server will be off for the period in `input/downtime.json` (UTC, the start included and the end not), and I
have to tell people which runs they will lose. The jobs are in the files of `input/cron.d/`. A job's line has the five
usual cron fields (minute, hour, day of month, month, day of week with 0 for Sunday) and then the job's name. A field is
`*`, a number, a range `a-b` with both ends included, or a comma-separated list.

- [1 steps] `*/n` and `a-b/n` take every nth value of that range, starting with its first.
- [1 comments] Lines that start with `#` are switched off.
- [1 suffix] cron skips files whose name contains a dot.
- [2 either] If neither the day of month nor the day of week is `*`, a day that matches either one counts.
- [2 names] Days of the week can be written `sun` to `sat`, and 7 is Sunday too.
- [3 zone] A line `UTC_OFFSET=n` means that the jobs below it in that file follow a clock n hours ahead of UTC.
- [3 macros] In place of the five fields, `@hourly` means `0 * * * *`, and `@daily` means `0 0 * * *`.

Write `output/missed.csv` with the columns job, runs, first, last, for each job that misses at least one run: how many,
and the first and last of them in UTC, written like `2025-03-04 09:05`.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "job,runs,first,last"
DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


def _field(d: Draw, top: int) -> tuple[str, Sequence[int]]:
    low, high, step = d.between(0, top // 3), d.between(top // 2, top), d.pick([top // 3, top // 4 + 1])
    stepped = [(f"*/{step}", range(0, top + 1, step)), (f"{low}-{high}/{step}", range(low, high + 1, step))]
    plain = [(f"{high}", [high]), (f"{low},{high}", [low, high]), (f"{low}-{low + 2}", [low, low + 1, low + 2])]
    return d.pick(stepped) if d.chance(0.35) else d.pick(plain)


def build(d: Draw) -> Draft:
    start = datetime.fromisoformat(d.monday()) + timedelta(days=d.between(4, 5), hours=d.between(1, 20))
    end = start + timedelta(hours=d.between(50, 70))
    days = [datetime.combine(start.date(), datetime.min.time()) + timedelta(n) for n in range(-1, 6)]
    files = {"input/downtime.json": json_text({"start": str(start)[:16], "end": str(end)[:16]})}
    jobs, rows = d.words(30), []
    for name in ["reports", "cleanup", "sync", d.pick(["sync.bak", "reports.disabled", "cleanup.old"])]:
        lines, offset = [], 0
        for case in d.cases(d.by_level(4, 6, 7), "daily weekly comments either names macros monthly"):
            if d.trap("zone", 0.2):
                offset = d.pick([-8, -5, 2, 9])
                lines.append(f"UTC_OFFSET={offset}")
            (minute, at_minutes), (hour, at_hours) = _field(d, 59), _field(d, 23)
            chosen, weekday = d.pick(days), d.pick([7, 6, 1] if case == "names" else [0, 1, 3, 5, 6])
            word = DAYS[weekday % 7] if case == "names" and d.chance(0.6) else weekday
            by_date, by_day = case in ("monthly", "either"), case in ("weekly", "names", "either")
            month = chosen.month if case == "monthly" else "*"
            schedule = f"{minute} {hour} {chosen.day if by_date else '*'} {month} {word if by_day else '*'}"
            if case == "macros":
                at_minutes, (schedule, at_hours) = [0], d.pick([("@hourly", range(24)), ("@daily", range(1))])
            on = [
                day for day in days if (by_date and day == chosen) or (by_day and day.isoweekday() % 7 == weekday % 7)
            ]
            times = [timedelta(hours=h - offset, minutes=m) for h in at_hours for m in at_minutes]
            runs = [day + time for day in on or days for time in times if start <= day + time < end]
            job = f"{jobs.pop()}-{name.split('.')[0]}"
            lines.append(f"{'# ' * (case == 'comments')}{schedule} {job}")
            if runs and case != "comments" and "." not in name:
                rows.append([job, len(runs), str(runs[0])[:16], str(runs[-1])[:16]])
        files[f"input/cron.d/{name}"] = lines_text(lines)
    return Draft(files, [Table("output/missed.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    def values(field: str, low: int, high: int) -> set[int]:
        found: set[int] = set()
        for part in field.split(","):
            span, _, step = part.replace("*", f"{low}-{high}").partition("/")
            ends = [DAYS.index(end) if end in DAYS else int(end) for end in span.split("-")]
            found.update(range(ends[0], ends[-1] + 1, int(step or 1) + (bool(step) and not w.follows("steps"))))
        return found

    start, end = (datetime.fromisoformat(w.load("input/downtime.json")[side]) for side in ("start", "end"))
    hours = [start + timedelta(hours=n) for n in range((end - start) // timedelta(hours=1))]
    rows = []
    for path in w.paths("input/cron.d"):
        offset = timedelta()
        for line in [] if w.follows("suffix") and "." in posixpath.basename(path) else w.lines(path):
            if line.startswith("UTC_OFFSET="):
                offset = timedelta(hours=int(line.partition("=")[2]) if w.follows("zone") else 0)
                continue
            if (w.follows("comments") and line[0] == "#") or (line[0] == "@" and not w.follows("macros")):
                continue
            *fields, job = line.lstrip("# ").replace("@hourly", "0 * * * *").replace("@daily", "0 0 * * *").split()
            minute, hour, day, month, weekday = map(values, fields, (0, 0, 1, 1, 0), (59, 23, 31, 12, 6))
            weekday = {number % 7 for number in weekday} if w.follows("names") else weekday
            combine = any if w.follows("either") and "*" not in (fields[2], fields[4]) else all
            runs = []
            for at in hours:
                local = at + offset
                on_day = combine([local.day in day, local.isoweekday() % 7 in weekday])
                if on_day and local.hour in hour and local.month in month:
                    runs += [at.replace(minute=number) for number in minute]
            if runs:
                rows.append([job, len(runs), str(min(runs))[:16], str(max(runs))[:16]])
    w.table("output/missed.csv", HEADER, rows)
