"""Delete the backups that a retention policy does not keep."""

from __future__ import annotations

import posixpath
import re
from datetime import date

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import lines_text, shifted
from clawtree.bench.suite.outputs import Draft, Table, Tree

BRIEF = """
The backup volume is nearly full. Please prune `backups/`, which has a folder for each database with snapshots named
`YYYY-MM-DD_HHMM.snap`. Each snapshot starts with a few header lines. Apply our retention policy to each database on
its own, and delete every snapshot that no rule keeps.

- [1 recent] Keep the newest $recent snapshots.
- [1 weekly] Keep the newest snapshot of each of the $weeks most recent weeks (Monday to Sunday) that have a snapshot,
  even if another rule keeps it already.
- [1 others] Files that do not end in `.snap` are not snapshots. Leave them alone.
- [2 failed] Snapshots with `status: failed` are useless. The rules above act as if they did not exist, so they go.
- [2 hold] Snapshots listed in `legal_hold.txt` must stay whatever their age or status.
- [3 monthly] Keep the oldest snapshot of each calendar month, again leaving out failed ones.
- [3 chain] A snapshot with a `base:` header is incremental. If it stays, for any reason, so must its base, and that
  one's base, and so on.

Also write `output/pruned.csv` with the columns database, deleted, freed_mb: for each database, how many snapshots you
deleted, and the sum of their `size_mb` headers.
"""
OPTIONS = {"recent": (2, 3, 4), "weeks": (3, 4, 5)}
HEADER = "database,deleted,freed_mb"


def build(d: Draw) -> Draft:
    monday, files, staying, holds, rows = d.monday(), {}, {}, [], []
    for database in d.words(d.by_level(2, 3, 3)):
        days = sorted(d.some(range(d.by_level(50, 60, 80)), d.by_level(15, 17, 24)))
        names = {day: f"{shifted(monday, day)}_{d.between(0, 23):02}{d.pick([15, 30])}.snap" for day in days}
        good = [day for day in days if not d.trap("failed", 0.2)]
        bases = {day: base for base, day in zip(good, good[1:]) if d.trap("chain")}
        held = d.some(days, 2) if d.has("hold") else []
        keep = {*good[-d["recent"] :], *list({day // 7: day for day in good}.values())[-d["weeks"] :], *held}
        if d.has("monthly"):
            keep.update({names[day][:7]: day for day in reversed(good)}.values())
        for day in reversed(days):
            keep.update([bases[day]] if day in keep and day in bases else [])
        sizes = {day: d.between(40, 900) for day in days}
        for day in days:
            path, base = f"backups/{database}/{names[day]}", f"base: {names[bases[day]]}\n" if day in bases else ""
            files[path] = f"status: {'ok' if day in good else 'failed'}\nsize_mb: {sizes[day]}\n{base}---\n(data)\n"
            staying.update({path: files[path]} if day in keep else {})
        other = f"backups/{database}/{d.pick(['RESTORE.md', f'{names[days[1]]}.sha256', f'{names[days[0]]}.notes'])}"
        files[other] = staying[other] = f"Maintained by {d.people(1)[0]}.\n"
        holds += [f"backups/{database}/{names[day]}" for day in held]
        rows.append([database, len(days) - len(keep), sum(sizes[day] for day in days if day not in keep)])
    if holds:
        files["legal_hold.txt"] = lines_text(holds)
    return Draft(files, [Tree("backups", staying), Table("output/pruned.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    rows = []
    for database in sorted({path.split("/")[1] for path in w.paths("backups")}):
        paths = w.paths(f"backups/{database}")
        headers = {p: dict(re.findall(r"(\w+): (.*)", w.files[p])) for p in reversed(paths) if p.endswith(".snap")}
        usable = [path for path in headers if not w.follows("failed") or headers[path]["status"] == "ok"]
        weeks: dict[object, str] = {}
        months = {}
        for path in usable:
            day = date.fromisoformat(posixpath.basename(path)[:10])
            weeks.setdefault(day.isocalendar()[:2], path)
            months[day.year, day.month] = path
        wanted = {
            "recent": usable[: w["recent"]],
            "weekly": list(weeks.values())[: w["weeks"]],
            "monthly": list(months.values()),
            "hold": w.files.get("legal_hold.txt", "").split(),
            "others": [path for path in paths if path not in headers],
        }
        keep = {path for rule, kept in wanted.items() if w.follows(rule) for path in kept}
        for path, header in headers.items():
            if w.follows("chain") and path in keep and "base" in header:
                keep.add(f"backups/{database}/{header['base']}")
        for path in set(paths) - keep:
            del w.files[path]
        sizes = [int(header["size_mb"]) for path, header in headers.items() if path not in keep]
        rows.append([database, len(sizes), sum(sizes)])
    w.table("output/pruned.csv", HEADER, rows)
