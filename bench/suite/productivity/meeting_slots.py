"""Find the earliest slot for each of several meetings, across calendars and time zones."""

from __future__ import annotations

from datetime import date

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import clock, csv_text, json_text, minutes, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
I need to find times for the meetings in `input/requests.csv` next week. `input/people.json` gives the Monday of that
week and everyone's working hours, and each person's calendar is in `input/calendars/`. For each request, find the
earliest start from Monday to Friday, on the hour or half hour, at which the whole meeting fits for its attendees.
A meeting may start at the very minute that something else ends, unless a rule below says otherwise.

- [1 hours] It must lie within the working hours of every required attendee.
- [1 cancelled] Calendar entries whose status is `cancelled` do not block time. All others do.
- [1 optional] Attendees are separated by `;`. Those marked with a trailing `?` are optional: ignore them completely.
- [=1] Treat each request on its own: they are alternatives, so their times may overlap.
- [2 zones] Working hours and calendar entries are in each person's local time, `utc_offset` hours ahead of UTC.
- [2 booked] Book the requests in the file's order. Each booking blocks its required attendees for later requests.
- [3 daily] An entry whose `repeats` is `daily` also takes place on every later day of the week.
- [3 travel] An entry whose `place` is `offsite` also blocks the $travel minutes before and after it.

Every request can be placed. Write `output/bookings.csv` with the columns request_id, start_utc, with times such as
`2025-03-04 14:30`.
"""
OPTIONS = {"travel": (30, 45, 60)}
DAY = 24 * 60


def _stamp(monday: str, minute: int) -> str:
    return f"{shifted(monday, minute // DAY)} {clock(minute)}"


def build(d: Draw) -> Draft:
    monday, files, people = d.monday(), {}, {}
    free: dict[str, set[int]] = {}
    for name in [person.split()[0].lower() for person in d.people(d.by_level(4, 5, 6))]:
        offset = d.between(-2, 2) if d.has("zones") else 0
        opens, closes = d.between(16, 19) * 30, d.between(33, 36) * 30
        people[name] = {"utc_offset": offset, "starts": clock(opens), "ends": clock(closes)}
        local = {day * DAY + minute for day in range(5) for minute in range(opens, closes, 15)}
        entries = []
        for day in sorted([0, 0, 1, *(d.between(0, 4) for _ in range(6))]):
            start, daily, offsite = d.between(34, 64) * 15, d.trap("daily", 0.12), d.trap("travel", 0.25)
            end, status = start + d.pick([30, 45, 60, 90]), d.pick(["confirmed", "tentative", "cancelled"])
            margin = d["travel"] if offsite else 0
            for on in range(day, 5 if daily else day + 1) if status != "cancelled" else []:
                local -= set(range(on * DAY + start - margin, on * DAY + end + margin, 15))
            kind = ["daily" if daily else "no", "offsite" if offsite else "office"]
            entries.append([shifted(monday, day), clock(start), clock(end), f"{d.words(1)[0]} sync", status, *kind])
        files[f"input/calendars/{name}.csv"] = csv_text("date,start,end,title,status,repeats,place", entries)
        free[name] = {minute - offset * 60 for minute in local}
    requests, bookings = [], []
    for request in d.ids("M", d.by_level(6, 7, 9)):
        *required, extra = d.some(people, d.between(3, 4))
        length = d.pick([30, 60, 60, 90])
        shared = set.intersection(*(free[name] for name in required))
        starts = [at for at in shared if at % 30 == 0 and shared.issuperset(range(at, at + length, 15))]
        redraw_unless(starts)
        for name in required if d.has("booked") else []:
            free[name] -= set(range(min(starts), min(starts) + length, 15))
        requests.append([request, length, ";".join(d.shuffled([*required, f"{extra}?"]))])
        bookings.append([request, _stamp(monday, min(starts))])
    files["input/people.json"] = json_text({"monday": monday, "people": people})
    files["input/requests.csv"] = csv_text("request_id,minutes,attendees", requests)
    return Draft(files, [Table("output/bookings.csv", "request_id,start_utc", bookings)])


def solve(w: Desk) -> None:
    team = w.load("input/people.json")
    busy: dict[str, list[tuple[int, int]]] = {}
    for name, person in team["people"].items():
        opens, closes = (minutes(person["starts"]), minutes(person["ends"])) if w.follows("hours") else (480, 1080)
        spans = [((day - 1) * DAY + closes, day * DAY + opens) for day in range(6)]
        for entry in w.rows(f"input/calendars/{name}.csv"):
            if w.follows("cancelled") and entry["status"] == "cancelled":
                continue
            first = date.fromisoformat(entry["date"]).weekday()
            margin = w["travel"] if w.follows("travel") and entry["place"] == "offsite" else 0
            for day in range(first, 5) if w.follows("daily") and entry["repeats"] == "daily" else [first]:
                spans.append((day * DAY + minutes(entry["start"]) - margin, day * DAY + minutes(entry["end"]) + margin))
        offset = person["utc_offset"] * 60 if w.follows("zones") else 0
        busy[name] = [(start - offset, end - offset) for start, end in spans]
    bookings = []
    for request in w.rows("input/requests.csv"):
        names = [n.rstrip("?") for n in request["attendees"].split(";") if not (w.follows("optional") and "?" in n)]
        length = int(request["minutes"])
        for at in range(0, 5 * DAY, 30):
            if not any(start < at + length and at < end for name in names for start, end in busy[name]):
                bookings.append([request["request_id"], _stamp(team["monday"], at)])
                for name in names if w.follows("booked") else []:
                    busy[name].append((at, at + length))
                break
    w.table("output/bookings.csv", "request_id,start_utc", bookings)
