"""Merge address books into one record per person."""

from __future__ import annotations

import re
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import Row, csv_text, lines_text, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
We are moving to one address book, and the exports in `input/contacts/` overlap. Please merge them into one record per
person. Records with the same email are the same person. Names prove nothing: some different people share one.

- [1 case] Compare emails without regard to letter case or surrounding spaces.
- [1 newest] For a person's `company` and `city`, use the record with the latest `updated` date.
- [1 blank] A blank cell never wins: take that field from the newest record that has it.
- [2 tags] When comparing emails, drop a `+tag` before the `@`.
- [2 phone] Records with the same phone number are also the same person, and matches chain: if A matches B and B
  matches C, all three are one. Compare the last ten digits only. Blank numbers match nothing.
- [3 desk] The numbers in `input/reception_lines.txt` are shared by many people, and match nothing.
- [3 optout] Leave a person out altogether if any of their emails is in `input/opt_out.txt`, compared as above.

Write `output/people.csv` with the columns id, records, company, city: the lowest `id` among the person's records, how
many records were merged (1 if there was only one), and the two fields.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "id,records,company,city"
FIELDS = ("company", "city")
CITIES = ["Lisbon", "Osaka", "Nairobi", "Tallinn", "Quito", "Perth", "Halifax", "Pune", "Graz", "Cork", "Malmö"]


def _phone(d: Draw, number: int) -> str:
    area, line = divmod(number, 10_000)
    return d.pick(["({}) 555-{:04}", "+1 {} 555 {:04}", "{}.555.{:04}", "1-{}-555-{:04}"]).format(area, line)


def build(d: Draw) -> Draft:
    names, start = d.people(d.by_level(12, 16, 22)), d.monday()
    ids = d.shuffled(d.ids("C", 4 * len(names)))
    desks = [2010100, 2010199]
    records, merged, opted_out = [], [], []
    for index, name in enumerate(names):
        user, number = name.lower().replace(" ", "."), d.between(210, 980) * 10_000 + 100 + index
        name = names[index - 1] if d.chance(0.15) else name
        own = [ids.pop() for _ in range(d.between(1, 4))]
        latest = ["", ""]
        moved = d.between(1, len(own)) if d.trap("phone", 0.6) else len(own)
        for age, record in enumerate(own):
            tag = f"+{d.words(1)[0]}" if d.trap("tags") else ""
            email = d.sloppy("case", f"{user}{tag}@{'mail' if age < moved else 'work'}.example")
            bridges = moved < len(own) and age in (moved - 1, moved)
            phone = _phone(d, d.pick(desks) if not bridges and d.trap("desk") else number)
            fields = [f"{d.words(1)[0].title()} Ltd", d.pick(CITIES)]
            fields = ["" if age and d.chance(0.3) else field for field in fields]
            latest = [new or old for new, old in zip(fields, latest)]
            updated = shifted(start, age * 40 + d.between(0, 39))
            records.append([record, name, email, phone if bridges or d.chance(0.7) else "", *fields, updated])
        if d.trap("optout", 0.15):
            opted_out.append(d.sloppy("case", f"{user}@mail.example"))
        else:
            merged.append([min(own), len(own), *latest])
    records = d.shuffled(records)
    files = {
        f"input/contacts/{source}.csv": csv_text("id,name,email,phone,company,city,updated", records[at::3])
        for at, source in enumerate(["crm", "newsletter", "events"])
    }
    if d.has("desk"):
        files["input/reception_lines.txt"] = lines_text(_phone(d, number) for number in desks)
        files["input/opt_out.txt"] = lines_text(opted_out)
    return Draft(files, [Table("output/people.csv", HEADER, merged)])


def solve(w: Desk) -> None:
    def address(email: str) -> str:
        email = email.strip().lower() if w.follows("case") else email
        return re.sub(r"\+.*@", "@", email) if w.follows("tags") else email

    def digits(phone: str) -> str:
        return re.sub(r"\D", "", phone)[-10:] if w.follows("phone") else ""

    useless = {"", *map(digits, w.lines("input/reception_lines.txt") if w.follows("desk") else [])}
    opted_out = set(map(address, w.lines("input/opt_out.txt") if w.follows("optout") else []))
    people: list[tuple[set[str], list[Row]]] = []
    for record in (row for path in w.paths("input/contacts") for row in w.rows(path)):
        marks, records = {address(record["email"]), digits(record["phone"])} - useless, [record]
        for other in [person for person in people if person[0] & marks]:
            people.remove(other)
            marks, records = marks | other[0], other[1] + records
        people.append((marks, records))
    rows = []
    for marks, records in people:
        if w.follows("newest"):
            records.sort(key=lambda row: row["updated"], reverse=True)
        fields = [next(r[f] for r in records if r[f] or not w.follows("blank") or r is records[-1]) for f in FIELDS]
        if not marks & opted_out:
            rows.append([min(row["id"] for row in records), len(records), *fields])
    w.table("output/people.csv", HEADER, rows)
