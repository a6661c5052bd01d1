"""Apply an expense policy to a month of claims."""

from __future__ import annotations

from collections import Counter
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw, redraw_unless
from clawtree.bench.suite.formats import cents, csv_text, json_text, lines_text, money, shifted
from clawtree.bench.suite.outputs import Draft, Json, Table

BRIEF = """
Could you go through last month's expense claims before payroll runs? They are in `input/claims.csv`, the caps per
category (in USD) are in `input/policy.json`, and the receipts that we hold are the files in `input/receipts/`, each
named after its claim. Give each claim the first reason below that applies, or `ok` if none does.

- [2 duplicate] `duplicate`: a claim with a lower id has the same employee, spent_on, category, amount and currency.
  It pays nothing.
- [1 late] `late`: it was submitted more than $days days after the money was spent. It pays nothing.
- [1 receipt] `no_receipt`: it is for more than $small USD and has no receipt file. It pays nothing.
- [1 cap] `capped`: it is above its category's cap. It pays the cap.

[2] Also:

- [2 currency] Convert other currencies to USD before any comparison, with the rate in `input/rates.csv` for the day
  of spending, rounding half up to the cent.
- [3 heads] The cap for `meals` is per person, so multiply it by `people`. No other cap is.
- [3 waiver] `input/waivers.txt` has finance's decisions, oldest first. A claim whose latest decision grants a waiver
  is never `late`; the other checks still apply to it.

Write `output/decisions.csv` with the columns claim_id, reason, pay_usd (one row per claim), and `output/payroll.json`,
an object from each employee's name to their total pay in USD, including those who get 0.
"""
OPTIONS = {"days": (21, 30, 45), "small": (20, 25, 30)}
HEADER = "claim_id,reason,pay_usd"


def build(d: Draw) -> Draft:
    start, staff = d.monday(), d.people(d.by_level(4, 5, 6))
    caps = {name: d.between(10, 40) * 5 for name in ("meals", "taxi", "hotel", "supplies")}
    rates = {(shifted(start, n), code): d.between(105, 135) for n in range(10) for code in ("EUR", "GBP")}
    files = {"input/policy.json": json_text({"caps_usd": caps})}
    claims: list[list[Any]] = []
    decisions: list[list[Any]] = []
    waivers = []
    cases = ["ok", *d.cases(d.by_level(17, 27, 39), "ok small late receipt cap duplicate heads waiver")]
    for claim, case in zip(d.ids("EX-", len(cases)), cases):
        if case == "duplicate":
            claims.append([claim, *d.pick(claims)[1:]])
            decisions.append([claim, "duplicate", 0])
            continue
        category = "meals" if case == "heads" else d.pick(list(caps))
        people = d.between(2, 4) if case == "heads" or (category != "meals" and d.trap("heads")) else 1
        cap, spent = caps[category] * 100, shifted(start, d.between(0, 9))
        limit = cap * people if category == "meals" else cap
        amount = d.between(cap + 100, 3 * cap) if case in ("cap", "heads") else d.between(3100, cap * 7 // 10)
        amount = d.pick([d["small"] * 100, d.between(300, 1900)]) if case == "small" else amount
        code = d.pick(["EUR", "GBP"]) if case != "small" and d.trap("currency") else "USD"
        usd = (amount * rates.get((spent, code), 100) + 50) // 100
        delay = d["days"] + d.pick([1, 4, 15]) if case in ("late", "waiver") else d.pick([1, 6, 13, d["days"]])
        if case == "waiver" or (case == "late" and d.trap("waiver", 0.6)):
            waivers += [f"{claim}: waiver {verdict}" for verdict in ("granted", "withdrawn")[: 1 + (case == "late")]]
        if case not in ("small", "receipt") and not (case == "late" and d.chance(0.3)):
            files[f"input/receipts/{claim}.txt"] = f"{d.words(1)[0].title()} Ltd\n{spent}\n{money(amount)} {code}\n"
        reason = {"late": "late", "receipt": "no_receipt"}.get(case, "capped" if usd > limit else "ok")
        claims.append([claim, d.pick(staff), spent, shifted(spent, delay), category, money(amount), code, people])
        decisions.append([claim, reason, min(usd, limit) if reason in ("ok", "capped") else 0])
    originals = [(row[1], row[2], *row[4:7]) for row, case in zip(claims, cases) if case != "duplicate"]
    redraw_unless(len(set(originals)) == len(originals))
    header = "claim_id,employee,spent_on,submitted_on,category,amount,currency,people"
    files["input/claims.csv"] = csv_text(header, d.shuffled(claims))
    if d.has("currency"):
        files["input/rates.csv"] = csv_text("date,currency,usd_per_unit", [[*k, money(v)] for k, v in rates.items()])
    if d.has("waiver"):
        files["input/waivers.txt"] = lines_text(waivers)
    totals: Counter[str] = Counter()
    for row, decision in zip(claims, decisions):
        totals[row[1]] += decision[2]
    table = Table("output/decisions.csv", HEADER, [[claim, reason, pay / 100] for claim, reason, pay in decisions])
    return Draft(files, [table, Json("output/payroll.json", {name: pay / 100 for name, pay in totals.items()})])


def solve(w: Desk) -> None:
    caps = w.load("input/policy.json")["caps_usd"]
    rates = {(r["date"], r["currency"]): r for r in w.rows("input/rates.csv")} if w.follows("currency") else {}
    waivers = dict(line.split(": waiver ") for line in w.lines("input/waivers.txt")) if w.follows("waiver") else {}
    seen, decisions = set(), []
    totals: Counter[str] = Counter()
    for claim in sorted(w.rows("input/claims.csv"), key=lambda row: row["claim_id"]):
        name = claim["claim_id"]
        rate = rates.get((claim["spent_on"], claim["currency"]), {}).get("usd_per_unit", "1")
        usd = int((cents(claim["amount"]) * Decimal(rate)).quantize(Decimal(1), ROUND_HALF_UP))
        heads = int(claim["people"]) if w.follows("heads") and claim["category"] == "meals" else 1
        cap = caps[claim["category"]] * 100 * heads
        identity = tuple(claim[field] for field in ("employee", "spent_on", "category", "amount", "currency"))
        late = claim["submitted_on"] > shifted(claim["spent_on"], w["days"]) and waivers.get(name) != "granted"
        if w.follows("duplicate") and identity in seen:
            reason, pay = "duplicate", 0
        elif w.follows("late") and late:
            reason, pay = "late", 0
        elif w.follows("receipt") and usd > w["small"] * 100 and f"input/receipts/{name}.txt" not in w.files:
            reason, pay = "no_receipt", 0
        else:
            reason, pay = ("capped", cap) if w.follows("cap") and usd > cap else ("ok", usd)
        seen.add(identity)
        totals[claim["employee"]] += pay
        decisions.append([name, reason, money(pay)])
    w.table("output/decisions.csv", HEADER, decisions)
    w.dump("output/payroll.json", {name: pay / 100 for name, pay in totals.items()})
