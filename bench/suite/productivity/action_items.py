"""Follow action items through several weeks of meeting minutes."""

from __future__ import annotations

import re
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import lines_text, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
I have lost track of what is still open from our weekly meetings. The minutes are in `input/minutes/`. Please read
them in the order of the date in each heading (the file names are no guide) and work out where each action item
stands after the last meeting. Items are raised in lines that start with `ACTION`, and later lines refer to their ids.

- [1 closed] An item that was reported done, or was dropped, is no longer open. "Nearly done" is not done.
- [1 handover] When an item is handed to somebody else, the latest owner counts.
- [1 deadline] When a deadline is moved, the latest one counts.
- [2 reopened] A closed item can be reopened. It comes back with the owner and deadline that it last had.
- [2 relative] A deadline such as "in 10 days" counts calendar days from the date of that meeting.
- [3 quoted] Lines that start with `>` quote proposals from the chat, which were not agreed. They change nothing.
- [3 leaver] When somebody passes on all their items, that covers the items open at that moment, and no others.

Write `output/open_items.csv` with the columns item, owner, due (YYYY-MM-DD), with one row for each open item and the
owner's name as the minutes give it.
"""
OPTIONS: dict[str, Any] = {}
JOBS = ["draft the {} brief", "review the {} contract", "book the {} venue", "update the {} roadmap", "test {} backups"]
PHRASES = {
    "closed": ["{item} is done.", "We dropped {item}.", "{who} confirmed that {item} is done."],
    "handover": ["{item} is handed to {who}.", "{who} takes over {item}."],
    "deadline": ["{item} is now due {when}.", "The deadline of {item} moves: due {when}."],
    "reopened": ["{item} is reopened."],
    "chat": ["{item} is nearly done.", "{who} asked about {item}; no change.", "{who} offered advice on {item}."],
}


def build(d: Draw) -> Draft:
    team, start = [name.split()[0] for name in d.people(6)], d.monday()
    weeks = d.by_level(4, 5, 7)
    ids = d.ids("AI-", 4 * weeks)
    items: dict[str, list[str]] = {}
    closed: list[str] = []
    files = {}
    for week, name in enumerate(d.words(weeks)):
        today = shifted(start, 7 * week)
        lines = [f"# Team meeting, {today}", ""]
        updates = d.cases(7, "closed handover deadline reopened quoted chat closed") if week else []
        for case in [*["new"] * (3 if week else 7), *updates]:
            who, days = d.pick(team), d.between(3, 40)
            due = shifted(today, days)
            when = f"in {days} days" if d.trap("relative", 0.5) else due
            if case == "new":
                item = ids.pop(0)
                items[item] = [who, due]
                lines.append(f"ACTION {item}: {who} to {d.pick(JOBS).format(*d.words(1))}, due {when}.")
                continue
            candidates = [item for item in items if (item in closed) == (case == "reopened")]
            if not candidates:
                continue
            item = d.pick(candidates)
            phrase = d.pick(PHRASES[d.pick(["closed", "handover", "deadline"]) if case == "quoted" else case])
            lines.append(("> " if case == "quoted" else "- ") + phrase.format(item=item, who=who, when=when))
            if case in ("closed", "reopened"):
                closed = [*closed, item] if case == "closed" else [other for other in closed if other != item]
            items[item] = [who if case == "handover" else items[item][0], due if case == "deadline" else items[item][1]]
        if d.has("leaver") and week == weeks - 3:
            leaver, heir = team.pop(), team[0]
            lines.append(f"- {leaver} is changing teams and passes all their items to {heir}.")
            items.update({k: [heir, v[1]] for k, v in items.items() if v[0] == leaver and k not in closed})
        files[f"input/minutes/{name}.md"] = lines_text(lines)
    rows = [[item, *state] for item, state in items.items() if item not in closed]
    return Draft(files, [Table("output/open_items.csv", "item,owner,due", rows)])


def solve(w: Desk) -> None:
    owners: dict[str, str] = {}
    deadlines: dict[str, str] = {}
    closed: set[str] = set()
    for heading, *lines in sorted(map(w.lines, w.paths("input/minutes"))):
        for line in lines:
            if w.follows("leaver") and (left := re.search(r"(\w+) is changing teams .* to (\w+)", line)):
                owners.update({item: left[2] for item, who in owners.items() if who == left[1] and item not in closed})
            if not (named := re.search(r"AI-\d+", line)) or (w.follows("quoted") and line.startswith(">")):
                continue
            item, raised = named[0], line.startswith("ACTION")
            owner = re.search(r"\d: (\w+) to |handed to (\w+)|(\w+) takes over", line)
            if owner and (raised or w.follows("handover")):
                owners[item] = owner[1] or owner[2] or owner[3]
            if (due := re.search(r"due (?:in (\d+) days|([\d-]+))", line)) and (raised or w.follows("deadline")):
                base = heading[-10:] if w.follows("relative") else deadlines.get(item, heading[-10:])
                deadlines[item] = due[2] or shifted(base, int(due[1]))
            if w.follows("closed") and ("is done" in line or "dropped" in line):
                closed.add(item)
            if w.follows("reopened") and "reopened" in line:
                closed.discard(item)
    rows = [[item, owner, deadlines[item]] for item, owner in owners.items() if item not in closed]
    w.table("output/open_items.csv", "item,owner,due", rows)
