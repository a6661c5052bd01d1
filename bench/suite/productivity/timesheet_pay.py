"""Turn a time clock's punches into a week's pay."""

from __future__ import annotations

from collections import defaultdict
from datetime import date
from decimal import ROUND_HALF_UP, Decimal

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import clock, csv_text, lines_text, minutes, money, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Please work out last week's pay from the time clock. `input/punches.csv` has the IN and OUT punches, in no particular
order, and `input/staff.csv` has the hourly rates. A shift runs from a person's IN to their next OUT.

- [1 lunch] A shift longer than 6 hours includes an unpaid break of $lunch minutes.
- [1 overtime] Paid minutes beyond $daily hours in one shift are overtime, at 1.5 times the rate. The rest are regular.
- [1 missing] An IN whose next punch is another IN, or that has no next punch, is a missed punch: it pays nothing.
- [2 night] Shifts can run past midnight. Such a shift is still one shift, and belongs to the day that it began.
- [2 bounce] The clock sometimes records a punch twice. Before anything else, drop a punch that comes at most 2 minutes
  after one of the same kind by the same person.
- [3 rounding] Then round each punch to the nearest quarter hour, and use only the rounded times.
- [3 holiday] All paid minutes of a shift that belongs to a day in `input/holidays.txt` are overtime.

Write `output/pay.csv` with the columns employee_id, regular_minutes, overtime_minutes, missed_punches, pay, with one
row for each person. Round only each person's final pay, half up to the cent.
"""
OPTIONS = {"lunch": (30, 45), "daily": (7, 8)}
HEADER = "employee_id,regular_minutes,overtime_minutes,missed_punches,pay"


def build(d: Draw) -> Draft:
    monday, holiday = d.monday(), d.between(0, 4)
    staff, punches, rows = [], [], []
    count = d.by_level(5, 7, 9)
    for person, name in zip(d.ids("E", count), d.people(count)):
        rate, nights = d.between(1500, 3400), d.trap("night")
        regular = overtime = missed = 0
        for day in d.some(range(6), d.between(3, 5)):
            start = day * 1440 + (d.between(76, 88) if nights else d.between(26, 40)) * 15
            length = d.pick([240, 360, d.between(25, 44) * 15, d.between(33, 44) * 15])
            forgot = d.chance(0.12)
            for kind, at in [("IN", start), ("OUT", start + length)][: 2 - forgot]:
                at += d.between(-7, 7) if d.has("rounding") else 0
                for minute in [at, at + d.between(1, 2)][: 1 + d.trap("bounce", 0.12)]:
                    punches.append([person, f"{shifted(monday, minute // 1440)} {clock(minute)}", kind])
            paid = 0 if forgot else length - d["lunch"] * (length > 360)
            plain = 0 if d.has("holiday") and day == holiday else min(paid, d["daily"] * 60)
            regular, overtime, missed = regular + plain, overtime + paid - plain, missed + forgot
        staff.append([person, name, money(rate)])
        rows.append([person, regular, overtime, missed, (rate * (2 * regular + 3 * overtime) + 60) // 120 / 100])
    files = {
        "input/staff.csv": csv_text("employee_id,name,hourly_rate", staff),
        "input/punches.csv": csv_text("employee_id,time,kind", d.shuffled(punches)),
    }
    if d.has("holiday"):
        files["input/holidays.txt"] = lines_text([shifted(monday, holiday), shifted(monday, 24)])
    return Draft(files, [Table("output/pay.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    holidays = w.lines("input/holidays.txt") if w.follows("holiday") else []
    days_off = {date.fromisoformat(day).toordinal() for day in holidays}
    by_person = defaultdict(list)
    for punch in w.rows("input/punches.csv"):
        day, time = punch["time"].split()
        minute = date.fromisoformat(day).toordinal() * 1440 + minutes(time)
        by_person[punch["employee_id"]].append((minute, punch["kind"]))
    rows = []
    for person in w.rows("input/staff.csv"):
        punches = sorted(by_person[person["employee_id"]])
        if w.follows("bounce"):
            punches = [(at, kind) for at, kind in punches if not {(at - 1, kind), (at - 2, kind)} & set(punches)]
        if w.follows("rounding"):
            punches = [(round(at / 15) * 15, kind) for at, kind in punches]
        regular = overtime = missed = 0
        for (start, kind), (end, following) in zip(punches, [*punches[1:], (punches[-1][0], "IN")]):
            if kind != "IN":
                continue
            if (w.follows("missing") and following == "IN") or (not w.follows("night") and end // 1440 > start // 1440):
                missed += 1
                continue
            paid = end - start - (w["lunch"] if w.follows("lunch") and end - start > 360 else 0)
            extra = max(0, paid - w["daily"] * 60) if w.follows("overtime") else 0
            extra = paid if start // 1440 in days_off else extra
            regular, overtime = regular + paid - extra, overtime + extra
        pay = Decimal(person["hourly_rate"]) * (regular + Decimal("1.5") * overtime) / 60
        rows.append([person["employee_id"], regular, overtime, missed, pay.quantize(Decimal("0.01"), ROUND_HALF_UP)])
    w.table("output/pay.csv", HEADER, rows)
