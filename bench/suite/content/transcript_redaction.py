"""Remove personal data from support chats, and nothing else."""

from __future__ import annotations

import re
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    csv_text,
    lines_text,
)
from clawtree.bench.suite.outputs import Draft, Tree

BRIEF = """
A vendor is going to review our support chats, so the personal data has to come out first. For each file in
`input/chats/`, write a copy with the same name in `output/chats/`, changed only as follows.

- [1 emails] Replace each email address with `[EMAIL]`. A full stop after it is not part of it.
- [1 phones] Replace each phone number with `[PHONE]`. They look like `415-555-0134` or `(415) 555-0134`.
- [1 names] Replace the full name of anybody in `input/customers.csv` with `[NAME]`. Our agents' names stay.
- [2 ours] Addresses that end in exactly `@support.example` are ours, and stay.
- [2 cards] Sixteen digits in groups of four, joined by spaces or dashes, are a card number if they pass the Luhn check.
  Replace it with `[CARD 1234]`, with its last four digits. Those that fail are tracking numbers, and stay.
- [3 first] Also replace a customer's first name on its own with `[NAME]`, in any letter case, but only as a whole word.
- [3 notes] Remove each line that starts with `NOTE:`, and the indented lines directly below it.
"""
OPTIONS: dict[str, Any] = {}
LINES = {
    "emails": ["Please send the receipt to {}.", "My login is {}, I think."],
    "phones": ["You can call me on {} after five.", "The courier should ring {}."],
    "names": ["The account is under {}.", "It was a gift for {}, who never got it."],
    "ours": ["I already wrote to {}.", "Is {} the right address?"],
    "cards": ["The number on it is {}.", "I have {} written here, does that help?"],
    "first": ["You can just call me {}.", "It is for {}'s birthday."],
    "plain": ["My order is {}.", "The label says {} on it."],
}


def _number(d: Draw, valid: bool) -> str:
    digits = [d.between(1, 9) for _ in range(15)]
    total = sum(digit if at % 2 else sum(divmod(2 * digit, 10)) for at, digit in enumerate(digits))
    text = "".join(map(str, [*digits, (-total + (0 if valid else d.between(1, 9))) % 10]))
    return d.pick(" -").join(text[at : at + 4] for at in range(0, 16, 4))


def build(d: Draw) -> Draft:
    agent, *customers = d.people(9)
    files = {"input/customers.csv": csv_text("id,name", zip(d.ids("C", 8), customers))}
    copies = {}
    for chat in d.ids("chat-", d.by_level(6, 8, 10)):
        name = d.pick(customers)
        first, greeting = name.split()[0], f"Agent: Hello, {agent} here. How can I help?"
        before, after = [greeting], [greeting]
        for case in ["emails", *d.some(d.cases(9, "phones names ours cards cards first plain notes"), 4)]:
            if case == "notes":
                before += [f"NOTE: {name} has complained before.", *["  Offer a voucher."] * d.between(0, 2)]
                continue
            area, line, card = d.between(201, 989), d.between(100, 199), _number(d, valid=True)
            domain = d.pick(["mail.example", "post.example.org", "techsupport.example"])
            secret, mask = {
                "emails": (f"{d.pick('._-').join(d.words(2))}{d.pick(['', '7', '+shop'])}@{domain}", "[EMAIL]"),
                "phones": (d.pick([f"{area}-555-0{line}", f"({area}) 555-0{line}"]), "[PHONE]"),
                "names": (d.pick(customers), "[NAME]"),
                "ours": (f"{d.pick(['help', 'returns'])}@support.example", ""),
                "cards": d.pick([(card, f"[CARD {card[-4:]}]"), (_number(d, valid=False), "")]),
                "first": d.pick([(first, "[NAME]"), (first.lower(), "[NAME]"), (f"{first}ville", "")]),
                "plain": (f"{area}-{line}-{d.between(10, 99)}", ""),
            }[case]
            sentence, reply = f"Customer: {d.pick(LINES[case])}", d.pick(["Thanks.", "One moment.", "Got it."])
            before += [sentence.format(secret), f"Agent: {reply}"]
            after += [sentence.format(mask or secret), f"Agent: {reply}"]
        files[f"input/chats/{chat}.txt"], copies[f"output/chats/{chat}.txt"] = lines_text(before), lines_text(after)
    return Draft(files, [Tree("output/chats", copies)])


def solve(w: Desk) -> None:
    def card(found: re.Match[str]) -> str:
        digits = [int(digit) for digit in re.sub(r"\D", "", found[0])]
        total = sum(digits[1::2]) + sum(2 * digit - 9 * (digit > 4) for digit in digits[::2])
        return found[0] if total % 10 else f"[CARD {found[0][-4:]}]"

    def email(found: re.Match[str]) -> str:
        return found[0] if w.follows("ours") and found[0].endswith("@support.example") else "[EMAIL]"

    names = [row["name"] for row in w.rows("input/customers.csv")]
    steps: list[tuple[str, str, Any]] = [
        ("notes", r"(?m)^NOTE:.*\n(?: .*\n)*", ""),
        ("emails", r"[\w.+-]+@\w+(?:\.\w+)+", email),
        ("cards", r"\d{4}(?:[ -]\d{4}){3}", card),
        ("phones", r"(?:\(\d{3}\) |\d{3}-)\d{3}-\d{4}", "[PHONE]"),
        ("names", "|".join(names), "[NAME]"),
        ("first", rf"(?i)\b(?:{'|'.join(name.split()[0] for name in names)})\b", "[NAME]"),
    ]
    for path in w.paths("input/chats"):
        text = w.files[path]
        for rule, pattern, replacement in steps:
            text = re.sub(pattern, replacement, text) if w.follows(rule) else text
        w.files[path.replace("input", "output")] = text
