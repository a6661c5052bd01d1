"""Answer staff questions from a pile of memos that amend each other."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    csv_text,
    lines_text,
    shifted,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
People keep asking HR what they are entitled to, and the answers are scattered over the memos in `input/memos/`. Please
answer each question in `input/questions.csv`, for that person, topic and date. `input/staff.csv` says where everybody
works. A memo applies from its effective date on, to the office in its `Applies to` line or to all. It changes only the
topics that it mentions.

- [1 drafts] Only memos whose status is `approved` have any effect.
- [1 latest] Of the memos that apply, the one with the latest effective date wins, whatever its number.
- [1 office] But a memo for the person's own office beats a memo for all offices, even a newer one.
- [2 expiry] A memo with an `Until` date applies up to and including that day. After it, it is as if it never existed.
- [2 moves] Some people moved offices. Use the office where they were on the question's date: each row of the staff
  list holds from its `since` date on.
- [3 revoked] A memo can revoke another, which then stops applying on the revoking memo's effective date.
- [3 parttime] Part-timers get a share of `annual leave` and `training budget` only: multiply the memo's figure by their
  `fte`, and round up to a whole number.

Write `output/answers.csv` with the columns question, answer, memo: the number alone, and the id of the memo that it
comes from, such as `HR-1234`.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "question,answer,memo"
TOPICS = {
    "annual leave": (20, 34, ["Staff get {} days of annual leave.", "We are setting annual leave at {} days a year."]),
    "training budget": (400, 1900, ["The training budget is {} euros.", "Each training budget becomes {} euros."]),
    "notice period": (2, 14, ["The notice period is {} weeks.", "A notice period of {} weeks now applies."]),
    "meal allowance": (18, 60, ["The meal allowance is {} euros a day.", "Claim a meal allowance of up to {} euros."]),
}


def build(d: Draw) -> Draft:
    start, offices, files = d.monday(), [word.title() for word in d.words(3)], {}
    cases = ["handbook", *d.cases(d.by_level(10, 14, 18), "latest latest office office drafts expiry revoked")]
    days = [0, *sorted(d.some(range(10, 600), len(cases) - 1))]
    memos: list[dict[str, Any]] = []
    for name, case, day in zip(d.shuffled(d.ids("HR-", len(cases))), cases, days):
        scope = d.pick(offices) if case == "office" else "all offices"
        values = {t: d.between(*TOPICS[t][:2]) for t in d.some(TOPICS, 4 if case == "handbook" else d.between(1, 2))}
        last = day + d.between(40, 150) if case == "expiry" else 9999
        lines = [f"# {name}", f"Status: {d.pick(['draft', 'rejected']) if case == 'drafts' else 'approved'}"]
        lines += [f"Effective: {shifted(start, day)}", *[f"Until: {shifted(start, last)}"] * (case == "expiry")]
        lines += [f"Applies to: {scope}", "", *(d.pick(TOPICS[t][2]).format(value) for t, value in values.items())]
        if case == "revoked" and (open_ended := [memo for memo in memos[1:] if memo["revocable"]]):
            target = d.pick(open_ended)
            target.update(last=min(target["last"], day - 1), revocable=False)
            lines.append(f"This memo revokes {target['name']}.")
        files[f"input/memos/{name}.md"] = lines_text(lines)
        if case != "drafts":
            memo: dict[str, Any] = {
                "name": name,
                "first": day,
                "last": last,
                "scope": scope,
                "revocable": case != "revoked",
            }
            memos.append({**memo, **values})
    staff, people = [], []
    for person in d.people(8):
        tenths, (old, new) = d.pick([5, 6, 8]) if d.trap("parttime", 0.4) else 10, d.some(offices, 2)
        moved = d.between(100, 500) if d.trap("moves", 0.5) else 9999
        staff.append([person, old, shifted(start, -d.between(1, 900)), tenths / 10])
        staff += [[person, new, shifted(start, moved), tenths / 10]] * (moved < 9999)
        people.append((person, tenths, old, new, moved))
    questions, answers = [], []
    for question in d.ids("Q", d.by_level(16, 22, 30)):
        (person, tenths, old, new, moved), topic = d.pick(people), d.pick(list(TOPICS))
        day = d.pick([d.between(60, 700), d.between(300, 700), d.pick(days[3:])])
        live = [memo for memo in memos if topic in memo and memo["first"] <= day <= memo["last"]]
        local = [memo for memo in live if memo["scope"] == (new if day >= moved else old)]
        memo = (local or [memo for memo in live if memo["scope"] == "all offices"])[-1]
        share = tenths if topic in ("annual leave", "training budget") else 10
        questions.append([question, person, topic, shifted(start, day)])
        answers.append([question, (memo[topic] * share + 9) // 10, memo["name"]])
    files["input/staff.csv"] = csv_text("name,office,since,fte", d.shuffled(staff))
    files["input/questions.csv"] = csv_text("id,name,topic,date", questions)
    return Draft(files, [Table("output/answers.csv", HEADER, answers)])


def solve(w: Desk) -> None:
    memos = []
    for path in w.paths("input/memos"):
        head, body = w.files[path].split("\n\n")
        memo = dict(re.findall(r"(.*): (.*)", head), id=head.split()[1], body=body)
        memos += [memo] if memo["Status"] == "approved" or not w.follows("drafts") else []
    if w.follows("latest"):
        memos.sort(key=lambda memo: memo["Effective"])
    staff, rows = sorted(w.rows("input/staff.csv"), key=lambda row: row["since"]), []
    for question in w.rows("input/questions.csv"):
        day, topic = question["date"], question["topic"]
        posts = [row for row in staff if row["name"] == question["name"]]
        post = [row for row in posts if row["since"] <= day or not w.follows("moves")][-1]
        begun = [memo for memo in memos if memo["Effective"] <= day]
        revoked = re.findall(r"revokes (HR-\d+)", "".join(memo["body"] for memo in begun if w.follows("revoked")))
        live = [
            memo
            for memo in begun
            if topic in memo["body"] and memo["Applies to"] in (post["office"], "all offices")
            if memo["id"] not in revoked and (day <= memo.get("Until", day) or not w.follows("expiry"))
        ]
        memo = sorted(live, key=lambda memo: w.follows("office") and memo["Applies to"] == post["office"])[-1]
        figure = int(re.findall(r"\d+", next(line for line in memo["body"].splitlines() if topic in line))[0])
        shared = w.follows("parttime") and topic in ("annual leave", "training budget")
        rows.append([question["id"], math.ceil(figure * Decimal(post["fte"])) if shared else figure, memo["id"]])
    w.table("output/answers.csv", HEADER, rows)
