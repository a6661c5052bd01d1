"""Find the cheapest rail journeys that arrive in time. Any cheapest journey is right."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import (
    Row,
    clock,
    csv_text,
    lines_text,
    minutes,
)
from clawtree.bench.suite.outputs import Draft, Plan

BRIEF = """
Please book the rail travel for our site visits. For each trip in `input/trips.csv`, find the journey with the lowest
total fare on the trains in `input/timetable.csv`. It must leave the origin at or after `ready`, and each further train
must leave from the station where the one before arrived. Everything is on one day, and every trip is possible. If
journeys tie on fare, any of them is fine.

- [1 deadline] The last train must reach the destination at or before `deadline`.
- [1 change] Changing trains takes at least $change minutes from arrival to departure.
- [1 cancelled] Trains listed in `input/cancelled.txt` do not run.
- [2 seats] A train needs at least as many `seats` as the trip has `people`. Trips do not use up each other's seats.
- [2 legs] A journey has at most two trains.
- [3 railcard] On a trip with a `railcard`, that operator's trains cost half the fare.
- [3 hubs] At the stations in `input/large_stations.txt`, a change takes at least 45 minutes instead.

Write `output/journeys.csv` with the columns trip, trains, with the ids of the trains in order, separated by `;`.
"""
OPTIONS = {"change": (15, 20, 25)}


def _fare(train: dict[str, Any], trip: dict[str, Any]) -> int:
    return train["fare"] // 2 if train["operator"] == trip["railcard"] else train["fare"]


def judge(rows: list[Row], facts: dict[str, Any]) -> float:
    """A possible journey that is not the cheapest earns a quarter. A surplus row cancels a trip."""
    given = {row["trip"]: row["trains"] for row in rows if row["trip"] in facts["trips"]}
    points = float(len(given) - len(rows))
    for name, text in given.items():
        trip, legs = facts["trips"][name], [facts["trains"].get(part.strip()) for part in text.split(";")]
        if all(legs) and len(legs) <= facts["legs"]:
            places = [trip["from"], *(leg["to"] for leg in legs)]
            ready = [trip["ready"], *(leg["arrives"] + facts["change"][leg["to"]] for leg in legs)]
            joined = all(leg["from"] == place and leg["departs"] >= at for leg, place, at in zip(legs, places, ready))
            arrives = places[-1] == trip["to"] and legs[-1]["arrives"] <= trip["deadline"]
            if joined and arrives and all(leg["seats"] >= trip["people"] for leg in legs):
                points += 1 if sum(_fare(leg, trip) for leg in legs) == trip["best"] else 0.25
    return points / len(facts["trips"])


def build(d: Draw) -> Draft:
    stations, operators = [word.title() for word in d.words(5)], ["Redline", "Bluebird", "Greenway"]
    large = d.some(stations, 2) if d.has("hubs") else []
    change = {station: 45 if station in large else d["change"] for station in stations}
    trains: dict[str, dict[str, Any]] = {}
    for name in d.shuffled(d.ids("R", 120)):
        start = d.between(0, 3)
        end, departs = d.pick([start + 1, start + 1, d.between(start + 1, 4)]), d.between(72, 170) * 5 + start * 30
        trains[name] = {
            "operator": d.pick(operators),
            "from": stations[start],
            "to": stations[end],
            "departs": departs,
            "arrives": departs + (end - start) * d.between(6, 11) * 5,
            "fare": 2 * (end - start) * d.between(5, 16) + 16 * (end - start - 1),
            "seats": d.between(1, 9) if d.has("seats") else 40,
        }
    cancelled, most = d.some(trains, 14), 2 if d.has("legs") else 4
    running = {name: train for name, train in trains.items() if name not in cancelled}
    trips: dict[str, dict[str, Any]] = {}
    for name in d.ids("trip-", d.by_level(6, 8, 10)):
        (start, end), ready = d.pick([(0, 2), (0, 3), (1, 3), (1, 4), (2, 4)]), d.between(12, 22) * 30
        trip: dict[str, Any] = {"from": stations[start], "to": stations[end], "ready": ready}
        trip.update(deadline=ready + d.between(10, 14) * 30, people=d.between(1, 4))
        trip["railcard"] = d.pick(operators) if d.trap("railcard", 0.6) else ""
        usable = [t for t in running.values() if t["seats"] >= trip["people"] and t["arrives"] <= trip["deadline"]]
        reached = [(trip["from"], ready, 0, 0)]
        for train in sorted(usable, key=lambda train: train["departs"]):
            reached += [
                (train["to"], train["arrives"] + change[train["to"]], paid + _fare(train, trip), legs + 1)
                for place, at, paid, legs in reached
                if place == train["from"] and at <= train["departs"] and legs < most
            ]
        if fares := [paid for place, _, paid, _ in reached if place == trip["to"]]:
            trips[name] = {**trip, "best": min(fares)}
    redraw_unless(len(trips) > 4)

    def table(header: str, items: dict[str, dict[str, Any]]) -> str:
        times, columns = ("departs", "arrives", "ready", "deadline"), header.split(",")[1:]
        rows = ([name, *(clock(item[c]) if c in times else item[c] for c in columns)] for name, item in items.items())
        return csv_text(header, sorted(rows))

    files = {
        "input/timetable.csv": table("train,operator,from,to,departs,arrives,fare,seats", trains),
        "input/trips.csv": table("trip,from,to,ready,deadline,people,railcard", trips),
        "input/cancelled.txt": lines_text(sorted(cancelled)),
    }
    if large:
        files["input/large_stations.txt"] = lines_text(large)
    facts = {"trains": running, "trips": trips, "change": change, "legs": most}
    return Draft(files, [Plan("output/journeys.csv", "trip,trains", __name__, facts)])


def solve(w: Desk) -> None:
    cancelled = w.lines("input/cancelled.txt") if w.follows("cancelled") else []
    large = w.lines("input/large_stations.txt") if w.follows("hubs") else []
    leaving: dict[str, list[Row]] = defaultdict(list)
    for train in w.rows("input/timetable.csv"):
        leaving[train["from"]] += [] if train["train"] in cancelled else [train]

    def cheapest(trip: Row) -> list[str]:
        queue: list[tuple[float, list[str], str, str]] = [(0, [], trip["from"], trip["ready"])]
        while (journey := heapq.heappop(queue))[2] != trip["to"]:
            paid, legs, place, ready = journey
            for train in [] if w.follows("legs") and len(legs) == 2 else leaving[place]:
                late = w.follows("deadline") and train["arrives"] > trip["deadline"]
                full = w.follows("seats") and int(train["seats"]) < int(trip["people"])
                if train["departs"] >= ready and not late and not full:
                    fare = int(train["fare"]) / (1 + (w.follows("railcard") and train["operator"] == trip["railcard"]))
                    wait = 45 if train["to"] in large else w["change"] * w.follows("change")
                    onward = clock(minutes(train["arrives"]) + wait)
                    heapq.heappush(queue, (paid + fare, [*legs, train["train"]], train["to"], onward))
        return journey[1]

    rows = [[trip["trip"], ";".join(cheapest(trip))] for trip in w.rows("input/trips.csv")]
    w.table("output/journeys.csv", "trip,trains", rows)
