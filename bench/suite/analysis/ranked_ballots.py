"""Count an instant-runoff election from messy ballots."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import clock, csv_text
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Please count the vote for our members' council. The candidates are in `input/candidates.csv`, the members in
`input/members.csv`, and the ballots in `input/ballots.csv`, with the choices in order of preference and separated by
`>`. We use instant runoff. In each round, a ballot goes to its highest choice who is still in the race, or to nobody if
none is. Then the candidate with the fewest votes is eliminated. Carry on until a round has only two candidates, even if
somebody has a majority earlier. That round is the last. There are no ties to break.

- [1 members] Only ballots of members whose status is `active` count.
- [1 latest] If a member voted more than once, only the ballot with the latest `cast_at` counts.
- [1 withdrawn] Candidates who withdrew are out before round 1: skip them on every ballot.
- [2 spelling] Ignore letter case and spaces around a choice. A candidate may also be named by first name alone.
- [2 weights] A ballot is worth as many votes as its member has `shares`.
- [3 overvote] Two names joined by `=` spoil the rest of a ballot: only the choices before them count.
- [3 deadline] Before anything else, discard ballots cast after the time in `input/polls_closed.txt`.

Write `output/rounds.csv` with the columns round, candidate, votes: one row for each candidate in the race in each
round, with rounds numbered from 1 and names as in the list of candidates.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "round,candidate,votes"


def build(d: Draw) -> Draft:
    day, everyone = d.monday(), d.people(d.by_level(5, 6, 7))
    running = everyone[1:]
    cases = d.cases(d.by_level(50, 70, 90), "plain plain plain plain members stranger latest overvote deadline")
    members, ballots, counted = [], [], []

    def cast(member: str, minute: int, spoiled: bool = False) -> list[str]:
        choices = d.some(everyone, d.between(4 if spoiled else 1, 5))
        written = [d.sloppy("spelling", name.split()[0] if d.trap("spelling", 0.15) else name) for name in choices]
        if spoiled:
            at = d.between(0, 2)
            written[at : at + 2], choices = ["=".join(written[at : at + 2])], choices[:at]
        ballots.append([member, f"{day} {clock(minute)}", ">".join(written)])
        return choices

    for member, case in zip(d.ids("M", len(cases)), cases):
        shares = d.between(1, 5) if d.has("weights") else 1
        if case != "stranger":
            members.append([member, "lapsed" if case == "members" else "active", shares])
        choices = cast(member, d.between(720, 1080), case == "overvote")
        if case in ("latest", "deadline"):
            cast(member, d.between(480, 700) if case == "latest" else d.between(1081, 1200))
        if case not in ("members", "stranger"):
            counted += [choices] * shares
    piles: dict[str, list[list[str]]] = {name: [] for name in running}
    rows = []
    for number in range(1, len(running)):
        for choices in counted:
            for name in [name for name in choices if name in piles][:1]:
                piles[name].append(choices)
        rows += [[number, name, len(pile)] for name, pile in piles.items()]
        last, next_last, *_ = sorted(piles, key=lambda name: len(piles[name]))
        redraw_unless(0 < len(piles[last]) < len(piles[next_last]))
        counted = piles.pop(last)
    candidates = sorted([name, "standing" if name in running else "withdrew"] for name in everyone)
    files = {
        "input/candidates.csv": csv_text("name,status", candidates),
        "input/members.csv": csv_text("member,status,shares", members),
        "input/ballots.csv": csv_text("member,cast_at,choices", d.shuffled(ballots)),
    }
    if d.has("deadline"):
        files["input/polls_closed.txt"] = f"{day} 18:00\n"
    return Draft(files, [Table("output/rounds.csv", HEADER, rows, key=2)])


def solve(w: Desk) -> None:
    candidates = w.rows("input/candidates.csv")
    race = [row["name"] for row in candidates if row["status"] == "standing" or not w.follows("withdrawn")]
    spellings = {form.lower(): name for name in race for form in (name, name.split()[0])}
    members = {row["member"]: row for row in w.rows("input/members.csv")}
    rows = sorted(w.rows("input/ballots.csv"), key=lambda row: row["cast_at"])
    if w.follows("deadline"):
        rows = [row for row in rows if row["cast_at"] <= w.lines("input/polls_closed.txt")[0]]
    ballots = []
    for row in {row["member"]: row for row in rows}.values() if w.follows("latest") else rows:
        member = members.get(row["member"], {"status": "unknown", "shares": "1"})
        choices = row["choices"].split(">")
        if w.follows("overvote"):
            choices = list(itertools.takewhile(lambda choice: "=" not in choice, choices))
        if w.follows("spelling"):
            choices = [spellings.get(choice.strip().lower(), "") for choice in choices]
        if member["status"] == "active" or not w.follows("members"):
            ballots.append((choices, int(member["shares"]) if w.follows("weights") else 1))
    report = []
    for number in range(1, len(race)):
        votes: Counter[str] = Counter()
        for choices, weight in ballots:
            votes[next((choice for choice in choices if choice in race), "")] += weight
        report += [[number, name, votes[name]] for name in race]
        race.remove(min(race, key=votes.__getitem__))
    w.table("output/rounds.csv", HEADER, report)
