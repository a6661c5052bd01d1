"""Write renewal letters from templates."""

from __future__ import annotations

import re
from datetime import date
from decimal import Decimal

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    cents,
    csv_text,
    json_text,
    lines_text,
    money,
)
from clawtree.bench.suite.outputs import Draft, Tree

BRIEF = """
Membership renewals are due. Please write a letter for each member in `input/members.csv` whose `expires` date is in
the month given in `input/campaign.json`, as `output/letters/ID.txt` with the member's id. Use the template
`input/templates/en.txt`, and change nothing in it except as described here. `{{fee}}` is the fee of the member's tier
from the campaign file, with two decimals, and `{{name}}` and `{{tier}}` come from the member's row.

- [1 optout] Members whose `contact` is `no` get no letter.
- [1 nickname] `{{name}}` is the `preferred_name` if there is one, and otherwise the `first_name`.
- [1 dates] `{{expires}}` is written like `5 March 2025`, with the month's name from the campaign file.
- [2 language] Use the template and month names of the member's `language`. If it has no template, use `en` for both.
- [2 loyalty] Members who `joined` in $year or earlier get $discount% off their fee.
- [3 sections] The lines between `{{#arrears}}` and `{{/arrears}}` appear only if the member's `arrears` are above 0,
  with `{{arrears}}` filled in with two decimals. The two marker lines never appear.
- [3 household] Of the members with the same non-blank `household` who would get a letter, only the lowest id does.
"""
OPTIONS = {"year": (2015, 2017, 2019), "discount": (10, 15, 20)}
MONTHS = {
    "en": "January February March April May June July August September October November December",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
}
TEMPLATES = {
    "en": [
        "Dear {name},",
        "",
        "Your {tier} membership ends on {expires}.",
        "Renewal costs {fee}.",
        "You owe {arrears}.",
    ],
    "es": ["Hola, {name}:", "", "Tu plan {tier} vence el {expires}.", "Renovarlo cuesta {fee}.", "Debes {arrears}."],
    "fr": ["Bonjour {name},", "", "Votre offre {tier} expire le {expires}.", "Tarif : {fee}.", "Reste dû : {arrears}."],
}


def build(d: Draw) -> Draft:
    year, month, club = d.between(2025, 2027), d.between(1, 12), f"{d.words(1)[0].title()} Club"
    fees = {tier: d.between(30, 200) for tier in ("basic", "plus", "patron")}
    languages = list(TEMPLATES) if d.has("language") else ["en"]
    campaign = {
        "month": f"{year}-{month:02}",
        "fees": fees,
        "months": {code: MONTHS[code].split() for code in languages},
    }
    files = {"input/campaign.json": json_text(campaign)}
    for code in languages:
        *lines, debt = (line.replace("{", "{{").replace("}", "}}") for line in TEMPLATES[code])
        section = ["{{#arrears}}", debt, "{{/arrears}}"] if d.has("sections") else []
        files[f"input/templates/{code}.txt"] = lines_text([*lines, *section, "", club])
    cases = d.cases(d.by_level(16, 22, 30), "due due due due later optout household")
    members, letters = [], {}
    written: list[str] = []
    for member, person, case in zip(d.ids("M", len(cases)), d.people(len(cases)), cases):
        first, tier, day = person.split()[0], d.pick(list(fees)), d.between(1, 28)
        nickname, joined = first[:2] + "zzy" if d.chance(0.3) else "", d.between(d["year"] - 2, 2023)
        language, arrears = d.pick([*languages, "de"]) if d.has("language") else "en", d.between(3, 90) * 50
        arrears *= d.trap("sections", 0.4)
        expires = d.pick([(year + 1, month), (year, month % 12 + 1)]) if case == "later" else (year, month)
        household = f"H{member[1:]}" if d.trap("household", 0.6) else ""
        household = d.pick(written or [""]) if case == "household" else household
        status = ["no" if case == "optout" else "yes", household, arrears / 100]
        members.append([member, first, nickname, tier, joined, date(*expires, day), language, *status])
        if case == "due" or (case == "household" and not household):
            code = language if language in languages else "en"
            fee = fees[tier] * (100 - d["discount"] * (d.has("loyalty") and joined <= d["year"]))
            fields = {"name": nickname or first, "tier": tier, "fee": money(fee), "arrears": money(arrears)}
            text = lines_text([*TEMPLATES[code][: 5 if arrears else 4], "", club])
            when = f"{day} {MONTHS[code].split()[month - 1]} {year}"
            letters[f"output/letters/{member}.txt"] = text.format(expires=when, **fields)
            written += [household] if household else []
    header = "id,first_name,preferred_name,tier,joined,expires,language,contact,household,arrears"
    files["input/members.csv"] = csv_text(header, d.shuffled(members))
    return Draft(files, [Tree("output/letters", letters)])


def solve(w: Desk) -> None:
    campaign, households = w.load("input/campaign.json"), set()
    for member in sorted(w.rows("input/members.csv"), key=lambda row: row["id"]):
        if not member["expires"].startswith(campaign["month"]) or (w.follows("optout") and member["contact"] == "no"):
            continue
        if w.follows("household") and member["household"] and member["household"] in households:
            continue
        households.add(member["household"])
        translated = w.follows("language") and f"input/templates/{member['language']}.txt" in w.files
        code = member["language"] if translated else "en"
        expires, fee = date.fromisoformat(member["expires"]), Decimal(campaign["fees"][member["tier"]])
        if w.follows("loyalty") and int(member["joined"]) <= w["year"]:
            fee -= fee * w["discount"] / 100
        fields = {
            **member,
            "name": member["first_name"],
            "fee": f"{fee:.2f}",
            "arrears": money(cents(member["arrears"])),
        }
        if w.follows("nickname") and member["preferred_name"]:
            fields["name"] = member["preferred_name"]
        if w.follows("dates"):
            fields["expires"] = f"{expires.day} {campaign['months'][code][expires.month - 1]} {expires.year}"
        shown = r"\1" if cents(member["arrears"]) or not w.follows("sections") else ""
        text = re.sub(r"(?s){{#arrears}}\n(.*){{/arrears}}\n", shown, w.files[f"input/templates/{code}.txt"])
        w.files[f"output/letters/{member['id']}.txt"] = text.replace("{{", "{").replace("}}", "}").format(**fields)
