"""Group the errors of an incident across rotated logs."""

from __future__ import annotations

import re
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import json_text, lines_text
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
We had a rough day in production and I need the errors summed up for the post-mortem. The logs are in `input/logs/`,
one folder for each service. An entry is a line `TIMESTAMP LEVEL [host] message`.

- [1 level] Count the ERROR and FATAL entries, going by the level field alone, whatever the message says.
- [1 window] Only entries from the start of the incident up to, but not including, its end count. Both are in
  `input/incident.json`.
- [1 rotated] Include the rotated files, such as `app.log.1`.
- [1 signature] An entry's signature is its message with every run of digits replaced by `N`.
- [2 offsets] Some hosts log local time with an offset such as `+02:00`. Convert everything to UTC.
- [2 repeats] Rotation copied some entries into two files. Identical entry lines of one service count once.
- [3 cause] Indented lines belong to the entry above them. If any starts with `Caused by: `, the text after the last
  such prefix replaces the message, before the signature is made.
- [3 muted] Ignore the hosts listed in `input/muted_hosts.txt`, which are canaries.

Write `output/errors.csv` with the columns service, signature, count, hosts, first_seen: one row for each service and
signature that occurs, with the number of entries, the number of different hosts, and the earliest time in UTC, written
like `2025-03-04T09:05:00Z`.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "service,signature,count,hosts,first_seen"
FAILURES = [
    "timeout after {} ms",
    "pool exhausted, {} waiting",
    "order {} not found",
    "disk /dev/sd{} is full",
    "upstream returned {}",
    "lock held by worker {} for {} s",
    "certificate expires in {} hours",
    "queue depth {} exceeds {}",
]


def _stamp(moment: datetime, offset: int = 0) -> str:
    return moment.astimezone(timezone(timedelta(hours=offset))).isoformat().replace("+00:00", "Z")


def build(d: Draw) -> Draft:
    start = datetime.fromisoformat(f"{d.monday()}T{d.between(10, 14)}:00+00:00")
    length = d.between(2, 4) * 3600
    incident = {"start": _stamp(start), "end": _stamp(start + timedelta(seconds=length))}
    files, rows, muted = {"input/incident.json": json_text(incident)}, [], []
    for service in d.some(["billing", "gateway", "search", "mailer", "auth"], d.by_level(2, 3, 3)):
        hosts = {f"{word}-{d.between(1, 9)}": d.pick([-5, 0, 2]) if d.has("offsets") else 0 for word in d.words(4)}
        if d.has("muted"):
            muted.append(next(iter(hosts)))
            redraw_unless(not any(f"[{muted[-1]}]" in log for log in files.values()))
        failures, entries, groups = d.some(FAILURES, 4), [], defaultdict(list)
        for second in sorted({0, length, *(d.between(-2500, length + 2500) for _ in range(d.by_level(50, 60, 80)))}):
            moment, host, failure = start + timedelta(seconds=second), d.pick(list(hosts)), d.pick(failures)
            level = d.pick(["ERROR", "ERROR", "FATAL", "WARN", "INFO"])
            message = failure.format(d.between(1, 999), d.between(1, 99))
            if level == "INFO":
                message = f"retry after ERROR {d.between(500, 504)} succeeded"
            elif d.trap("cause"):
                outer = f"\n  Caused by: call {d.between(1, 9)} aborted" * d.between(0, 1)
                message = f"request failed\n  at handle (app.py:{d.between(1, 400)}){outer}\n  Caused by: {message}"
            entries.append(f"{_stamp(moment, hosts[host])} {level} [{host}] {message}")
            if level in ("ERROR", "FATAL") and 0 <= second < length and host not in muted:
                groups[failure.format("N", "N")].append((_stamp(moment), host))
        cut = len(entries) // 2
        files[f"input/logs/{service}/app.log.1"] = lines_text(entries[: cut + 6 * d.has("repeats")])
        files[f"input/logs/{service}/app.log"] = lines_text(entries[cut:])
        rows += [[service, name, len(hits), len({hit[1] for hit in hits}), hits[0][0]] for name, hits in groups.items()]
    if muted:
        files["input/muted_hosts.txt"] = lines_text(muted)
    return Draft(files, [Table("output/errors.csv", HEADER, rows, key=2)])


def solve(w: Desk) -> None:
    incident = w.load("input/incident.json")
    muted = w.lines("input/muted_hosts.txt") if w.follows("muted") else []
    seen, groups = set(), defaultdict(list)
    for path in w.paths("input/logs"):
        service = path.split("/")[2]
        for entry in re.split(r"\n(?! )", w.files[path].strip()) if w.follows("rotated") or path.endswith("g") else []:
            line = entry.splitlines()[0]
            stamp, level, host, message = line.split(" ", 3)
            moment = datetime.fromisoformat(stamp.replace("Z", "+00:00"))
            stamp = _stamp(moment) if w.follows("offsets") else f"{stamp[:19]}Z"
            outside = w.follows("window") and not incident["start"] <= stamp < incident["end"]
            repeated = w.follows("repeats") and (service, line) in seen
            seen.add((service, line))
            severe = re.search("ERROR|FATAL", level if w.follows("level") else line)
            if not severe or outside or repeated or host[1:-1] in muted:
                continue
            if w.follows("cause"):
                message = [message, *re.findall(r"\n +Caused by: (.*)", entry)][-1]
            groups[service, re.sub(r"\d+" if w.follows("signature") else r"\d", "N", message)].append((stamp, host))
    rows = [[*key, len(hits), len({host for _, host in hits}), min(hits)[0]] for key, hits in groups.items()]
    w.table("output/errors.csv", HEADER, rows)
