"""Reconcile invoices with a bank statement."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import cents, csv_text, json_text, money, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
Can you reconcile our invoices (`input/invoices.csv`) with the bank statement (`input/bank.csv`)? A bank line belongs
to the invoice whose number, such as `INV-1234`, appears in its memo. An invoice's balance is its amount minus what was
paid on it.

- [1 instalments] Some customers pay in several instalments. Add them up.
- [1 void] Invoices marked `void` are left out of the report, and bank lines that name one are unmatched.
- [1 fees] A balance within $slack.00 of zero, either way and inclusive, is bank fees: report it as 0.
- [2 spelling] Customers write the number loosely: in any letter case, with a dash, a space or nothing after `INV`, and
  sometimes with leading zeros.
- [2 refunds] Bank amounts may have thousands separators, and one in parentheses is money that we paid back.
- [3 repeats] The statement was joined from two exports, so a `txn_id` can appear twice. Count it once.
- [3 credits] Credit notes in `input/credit_notes.json` reduce an invoice's amount, but only those that are `approved`.

Write `output/invoices.csv` with the columns invoice, status, balance. Status is `paid` for a balance of 0, `overpaid`
for a negative one, `unpaid` for a positive one if no bank line names the invoice, and `partial` otherwise. Also write
`output/unmatched.csv` with the columns txn_id, amount, for the bank lines that belong to no invoice in the report, with
money that we paid back as a negative amount.
"""
OPTIONS = {"slack": (2, 3, 5)}
HEADER = "invoice,status,balance"


def build(d: Draw) -> Draft:
    start, slack = d.monday(), d["slack"] * 100
    cases = d.cases(d.by_level(16, 24, 32), "paid instalments void fees partial unpaid overpaid refunds credits")
    transactions = d.shuffled(d.ids("T", 3 * len(cases)))
    invoices, bank, credits, report, unmatched = [], [], [], [], []

    def pay(memo: str, amount: int) -> list[Any]:
        text = f"{abs(amount) // 100:,}.{abs(amount) % 100:02}" if d.has("refunds") else money(amount)
        line = [transactions.pop(), shifted(start, d.between(20, 50)), memo, f"({text})" if amount < 0 else text]
        bank.extend([line] * (1 + d.trap("repeats", 0.15)))
        return [line[0], amount / 100]

    for number, case in zip(d.ids("", len(cases)), cases):
        amount, part = d.between(40_000, 400_000), d.between(5_000, 30_000)
        customer, invoice = f"{d.words(1)[0].title()} Ltd", f"INV-{number}"
        invoices.append([invoice, customer, shifted(start, d.between(0, 19)), money(amount), "sent"])
        payments, status, balance = {
            "instalments": ([part, amount - part], "paid", 0),
            "fees": ([amount - d.pick([slack, -slack, d.between(1, slack)])], "paid", 0),
            "partial": ([part], "partial", amount - part),
            "unpaid": ([], "unpaid", amount),
            "overpaid": ([amount + part], "overpaid", -part),
            "refunds": d.pick([([amount + part, -part], "paid", 0), ([amount, -part], "partial", part)]),
            "credits": ([amount - part], "paid", 0),
        }.get(case, ([amount], "paid", 0))
        if case == "credits" or d.trap("credits", 0.15):
            state = "approved" if case == "credits" else d.pick(["draft", "rejected"])
            credits.append({"invoice": invoice, "amount": money(part), "state": state})
        lines = []
        for payment in payments:
            prefix = d.pick(["inv-", "INV ", "Inv", "INV-00"]) if d.trap("spelling") else "INV-"
            lines.append(pay(d.pick([f"{customer} {prefix}{number}", f"{prefix}{number} thank you"]), payment))
        if case == "void":
            invoices[-1][-1] = "void"
            unmatched += lines
        else:
            report.append([invoice, status, balance / 100])
    for memo in ("interest", f"INV-{d.between(9000, 9999)}", f"deposit for order {invoices[0][0][4:]}"):
        unmatched.append(pay(memo, d.between(900, 200_000)))
    files = {
        "input/invoices.csv": csv_text("number,customer,issued,amount,state", invoices),
        "input/bank.csv": csv_text("txn_id,date,memo,value", sorted(bank, key=lambda line: line[1])),
    }
    if credits:
        files["input/credit_notes.json"] = json_text(credits)
    strays = Table("output/unmatched.csv", "txn_id,amount", unmatched)
    return Draft(files, [Table("output/invoices.csv", HEADER, report), strays])


def solve(w: Desk) -> None:
    invoices = [row for row in w.rows("input/invoices.csv") if row["state"] != "void" or not w.follows("void")]
    owed = {row["number"]: cents(row["amount"]) for row in invoices}
    for note in w.load("input/credit_notes.json") if w.follows("credits") else []:
        if note["state"] == "approved":
            owed[note["invoice"]] -= cents(note["amount"])
    lines = w.rows("input/bank.csv")
    payments, unmatched = defaultdict(list), []
    for line in {line["txn_id"]: line for line in lines}.values() if w.follows("repeats") else lines:
        amount = cents(re.sub("[(),]", "", line["value"])) * (
            -1 if w.follows("refunds") and "(" in line["value"] else 1
        )
        named = re.search(r"(?i)inv[- ]?0*(\d+)" if w.follows("spelling") else r"INV-(\d+)", line["memo"])
        if named and f"INV-{named[1]}" in owed:
            payments[f"INV-{named[1]}"].append(amount)
        else:
            unmatched.append([line["txn_id"], money(amount)])
    report = []
    for invoice, amount in owed.items():
        balance = amount - sum(payments[invoice] if w.follows("instalments") else payments[invoice][-1:])
        balance = 0 if w.follows("fees") and abs(balance) <= w["slack"] * 100 else balance
        owing = "partial" if payments[invoice] else "unpaid"
        report.append([invoice, "paid" if balance == 0 else "overpaid" if balance < 0 else owing, money(balance)])
    w.table("output/invoices.csv", HEADER, report)
    w.table("output/unmatched.csv", "txn_id,amount", unmatched)
