"""Find temperature excursions in fridge loggers' readings."""

from __future__ import annotations

from decimal import Decimal

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import clock, csv_text, minutes, money
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Quality assurance needs yesterday's temperature excursions. `input/fridges.csv` gives each fridge's allowed range in
Celsius, and `input/readings/` has its logger's readings, taken every 10 minutes. An excursion is a run of consecutive
readings above the range, or of consecutive readings below it.

- [1 limits] A reading exactly on a limit is within the range.
- [1 brief] Runs of fewer than $least readings are only an open door. Do not report them.
- [1 errors] `ERR` is a failed reading. Drop it as if the line were not there: it neither ends a run nor counts in it.
- [2 units] Loggers whose `unit` is `F` record Fahrenheit. Convert to Celsius, and round to one decimal.
- [2 offset] Then add the fridge's `calibration` (in Celsius) to every reading.
- [3 gaps] If more than 30 minutes pass between two good readings, the run ends there, and a new one may begin.
- [3 defrost] Do not report an excursion whose first reading lies within one of that fridge's defrost periods in
  `input/defrost.csv`, both ends included.

Write `output/excursions.csv` with the columns fridge, start, end, readings, peak_c: the times (HH:MM) of the run's
first and last readings, their number, and the temperature that was furthest from the range.
"""
OPTIONS = {"least": (3, 4)}
HEADER = "fridge,start,end,readings,peak_c"
FAILED = -9999


def build(d: Draw) -> Draft:
    files, fridges, defrosts, rows = {}, [], [], []
    for fridge in d.words(d.by_level(3, 4, 5)):
        low, high = d.pick([(20, 80), (-250, -150), (10, 60)])
        unit, offset = "F" if d.trap("units", 0.5) else "C", d.pick([-7, -4, 3, 6]) if d.has("offset") else 0
        fridges.append([fridge, low / 10, high / 10, unit, offset / 10])
        now, readings = 0, []
        for case in d.cases(d.by_level(5, 5, 7), "plain limits brief errors gaps defrost"):
            for _ in range(d.between(2, 5)):
                now += 10
                readings.append((now, d.between(low + 1, high - 1)))
            edge, sign = d.pick([(high, 1), (high, 1), (low, -1)])
            for part in range(1 + (case == "gaps")):
                now += 30 * part
                run = []
                for step in range(d.between(1, d["least"] - 1) if case == "brief" else d["least"] + d.between(0, 2)):
                    now += 10
                    if case == "errors" and step == 2:
                        failed = range(now, now + d.pick([10, 20]), 10)
                        readings += [(at, FAILED) for at in failed]
                        now = failed.stop
                    run.append((now, edge + sign * (0 if case == "limits" else d.between(1, 45))))
                    readings.append(run[-1])
                if case == "defrost" or (case == "plain" and d.has("defrost")):
                    begins = run[0][0] if case == "defrost" else run[1][0]
                    defrosts.append([fridge, clock(begins), clock(begins + 20)])
                if case not in ("limits", "brief", "defrost"):
                    peak = sign * max(sign * value for _, value in run)
                    rows.append([fridge, clock(run[0][0]), clock(now), len(run), peak / 10])
        lines = []
        for at, value in [*readings, (now + 10, low + 9)]:
            shown = money((value - offset) * 18 + 3200) if unit == "F" else (value - offset) / 10
            lines.append([clock(at), "ERR" if value == FAILED else shown])
        files[f"input/readings/{fridge}.csv"] = csv_text("time,temperature", lines)
    files["input/fridges.csv"] = csv_text("fridge,min_c,max_c,unit,calibration", fridges)
    if defrosts:
        files["input/defrost.csv"] = csv_text("fridge,from,to", defrosts)
    return Draft(files, [Table("output/excursions.csv", HEADER, rows, key=2)])


def solve(w: Desk) -> None:
    defrosts = w.rows("input/defrost.csv") if w.follows("defrost") else []
    rows = []
    for fridge in w.rows("input/fridges.csv"):
        name, low, high = fridge["fridge"], Decimal(fridge["min_c"]), Decimal(fridge["max_c"])
        runs: list[tuple[int, list[tuple[str, Decimal]]]] = [(0, [("00:00", low)])]
        for row in w.rows(f"input/readings/{name}.csv"):
            if row["temperature"] == "ERR":
                runs += [] if w.follows("errors") else [(0, [(row["time"], low)])]
                continue
            value = Decimal(row["temperature"])
            value = round((value - 32) * 5 / 9, 1) if w.follows("units") and fridge["unit"] == "F" else value
            value += Decimal(fridge["calibration"]) * w.follows("offset")
            side = (value > high) - (value < low) if w.follows("limits") else (value >= high) - (value <= low)
            if side != runs[-1][0] or (w.follows("gaps") and minutes(row["time"]) - minutes(runs[-1][1][-1][0]) > 30):
                runs.append((side, []))
            runs[-1][1].append((row["time"], value))
        for side, run in runs:
            excused = any(row["fridge"] == name and row["from"] <= run[0][0] <= row["to"] for row in defrosts)
            if side and not excused and (len(run) >= w["least"] or not w.follows("brief")):
                rows.append([name, run[0][0], run[-1][0], len(run), side * max(side * value for _, value in run)])
    w.table("output/excursions.csv", HEADER, rows)
