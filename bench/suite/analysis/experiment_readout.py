"""Read out an A/B test from raw events."""

from __future__ import annotations

import json
from collections import Counter, defaultdict

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import cents, csv_text, lines_text, money
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Our checkout experiment has ended, and I need the numbers for the review. `input/users.csv` lists the users, and
`input/events.jsonl` has their events, unsorted, with times in Unix seconds. A user is in the variant that their
`exposure` events name. Users who have none are not in the experiment.

- [1 staff] Leave out users whose email ends in `@staff.example`.
- [1 window] A purchase counts only if it comes after the user's first exposure, and at most $hours hours after it.
- [1 once] A user with one or more purchases that count is one converter. Revenue is the sum of those purchases.
- [2 crossed] Leave out users who were exposed to more than one variant, at any time.
- [2 retries] The app retries, so an `event_id` can appear more than once. Count it once.
- [3 refunds] A purchase whose `event_id` is named by a `refund` event does not count at all.
- [3 cap] Cap each user's total revenue at $cap.00, so that a few big spenders do not decide the result.

Write `output/readout.csv` with the columns variant, platform, users, converters, revenue, with a row for each pair of
variant and platform that has users in the experiment.
"""
OPTIONS = {"hours": (24, 48, 72), "cap": (150, 200)}
HEADER = "variant,platform,users,converters,revenue"


def build(d: Draw) -> Draft:
    variants, window = ["control", *d.words(d.by_level(1, 2, 2))], d["hours"] * 3600
    cases = d.cases(d.by_level(60, 90, 110), "none buyer buyer once early window staff unexposed crossed refunds cap")
    ids, users, events = d.shuffled(d.ids("e", 5 * len(cases))), [], []
    cells: dict[tuple[str, str], list[int]] = defaultdict(list)

    def emit(user: str, at: int, kind: str, **fields: object) -> str:
        name = ids.pop()
        event = json.dumps({"event_id": name, "user": user, "time": at, "type": kind, **fields})
        events.extend([event] * (1 + d.trap("retries", 0.1)))
        return name

    for user, case in zip(d.ids("u", len(cases)), cases):
        variant, platform, first = d.pick(variants), d.pick(["web", "ios", "android"]), 1_730_000_000
        first += d.between(0, 900_000)
        users.append([user, f"{user}@{'staff' if case == 'staff' else 'mail'}.example", platform])
        for delay in [] if case == "unexposed" else [0, d.between(7200, window)][: d.between(1, 2)]:
            emit(user, first + delay, "exposure", variant=variant)
        if case == "crossed":
            emit(user, first + d.between(9, 400_000), "exposure", variant=variants[variants.index(variant) - 1])
        delays = {"none": [], "early": [-d.between(9, 9000)], "window": [window + d.pick([1, 3000])]}
        inside = [d.between(60, window), window] if case in ("once", "cap") else [d.between(60, window)]
        spent = 0
        for delay in delays.get(case, inside):
            amount = d.between(9000, 19000) if case == "cap" else d.between(500, 7000)
            purchase = emit(user, first + delay, "purchase", amount=money(amount))
            if case == "refunds":
                emit(user, first + delay + d.between(900, 500_000), "refund", purchase=purchase)
            spent += 0 if case in (*delays, "refunds") else amount
        if case not in ("staff", "unexposed", "crossed"):
            cells[variant, platform].append(min(spent, d["cap"] * 100) if case == "cap" else spent)
    files = {
        "input/users.csv": csv_text("user,email,platform", users),
        "input/events.jsonl": lines_text(d.shuffled(events)),
    }
    rows = [[*cell, len(totals), sum(map(bool, totals)), sum(totals) / 100] for cell, totals in cells.items()]
    return Draft(files, [Table("output/readout.csv", HEADER, rows, key=2)])


def solve(w: Desk) -> None:
    events = sorted(map(json.loads, w.lines("input/events.jsonl")), key=lambda event: event["time"])
    if w.follows("retries"):
        events = list({event["event_id"]: event for event in events}.values())
    refunded = {event["purchase"] for event in events if event["type"] == "refund" and w.follows("refunds")}
    history = defaultdict(list)
    for event in events:
        history[event["user"], event["type"]].append(event)
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for user in w.rows("input/users.csv"):
        exposures = history[user["user"], "exposure"]
        crossed = w.follows("crossed") and len({event["variant"] for event in exposures}) > 1
        if not exposures or crossed or (w.follows("staff") and user["email"].endswith("@staff.example")):
            continue
        amounts = [
            cents(event["amount"])
            for event in history[user["user"], "purchase"]
            if event["event_id"] not in refunded
            if 0 < event["time"] - exposures[0]["time"] <= w["hours"] * 3600 or not w.follows("window")
        ]
        cells[exposures[0]["variant"], user["platform"]].update(
            users=1,
            converters=int(bool(amounts)) if w.follows("once") else len(amounts),
            revenue=min(sum(amounts), w["cap"] * 100) if w.follows("cap") else sum(amounts),
        )
    rows = [[*cell, sums["users"], sums["converters"], money(sums["revenue"])] for cell, sums in cells.items()]
    w.table("output/readout.csv", HEADER, rows)
