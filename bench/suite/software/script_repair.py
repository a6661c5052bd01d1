"""Find and fix the bugs in a pricing function."""

from __future__ import annotations

from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    json_text,
    source_of,
)
from clawtree.bench.suite.outputs import Draft, Program

BRIEF = """
Customers are being charged the wrong amounts. Please fix `quote(order)` in `shop/pricing.py` so that it follows our
pricing rules; there is more than one bug. `shop/examples.json` has a few orders with their right quotes, but we will
try many others. All money is in whole cents, and the returned keys must stay as they are. Keep it in that one file,
with the standard library only, and do not read or write files from it.

- [1 bulk] A line costs its `price` times its `quantity`. A line with a quantity of $bulk or more gets 10% off, with
  that discount rounded down to the cent. `goods` is the sum of the lines.
- [1 shipping] `shipping` is 595, or 0 if `goods` is at least $free.
- [1 tax] `tax` is $tax% of `goods`, rounded half up to the cent. Shipping is not taxed. `total` is goods, shipping and
  tax together.
- [2 coupon] An order's `coupon` is taken off `goods` before shipping and tax are worked out, but never takes it
  below 0. The quote shows `goods` after the coupon.
- [2 express] An `express` order pays 900 more for shipping, even if its shipping was free.
- [3 repeats] Lines with the same `sku` count together towards the bulk quantity. Each line's discount is still rounded
  on its own.
- [3 digital] An order in which every line is `digital` has no shipping cost at all, express or not.
"""
OPTIONS = {"bulk": (5, 8, 10, 12), "free": (5000, 7500, 10000), "tax": (5, 10, 15, 25)}
BULK = FREE = TAX = 0  # The script that is handed out has the task's values.
BUGS = {
    "bulk": [("quantity >= BULK", "quantity > BULK"), ("cost -= cost // 10", "cost = cost * 9 // 10")],
    "shipping": [("goods >= FREE", "goods > FREE"), ("0 if goods >= FREE else 595", "0 if goods >= FREE else 559")],
    "tax": [
        ("(goods * TAX + 50) // 100", "round(goods * TAX / 100)"),
        ("(goods * TAX + 50) // 100", "goods * TAX // 100"),
        ("(goods * TAX + 50) // 100", "((goods + shipping) * TAX + 50) // 100"),
    ],
    "coupon": [('max(0, goods - order["coupon"])', f'{call}(goods - order["coupon"])') for call in ("abs", "int")],
    "express": [
        ('900 if order["express"] else 0', '900 if order["express"] and shipping else 0'),
        ('900 if order["express"] else 0', '900 - shipping if order["express"] else 0'),
    ],
    "repeats": [("quantity = sum(", "quantity = max("), ('other["sku"] == line["sku"]', "other == line")],
    "digital": [
        ("0 if all(", "0 if any("),
        ('line["digital"] for line in lines)', 'line["digital"] for line in lines[:1])'),
    ],
}


def quote(order: dict) -> dict:
    lines = order["lines"]
    goods = 0
    for line in lines:
        quantity = line["quantity"]
        cost = line["price"] * quantity
        quantity = sum(other["quantity"] for other in lines if other["sku"] == line["sku"])  # rule: repeats
        if quantity >= BULK:
            cost -= cost // 10
        goods += cost
    goods = max(0, goods - order["coupon"])  # rule: coupon
    shipping = 0 if goods >= FREE else 595
    shipping += 900 if order["express"] else 0  # rule: express
    shipping = 0 if all(line["digital"] for line in lines) else shipping  # rule: digital
    tax = (goods * TAX + 50) // 100
    return {"goods": goods, "shipping": shipping, "tax": tax, "total": goods + shipping + tax}


def _example(d: Draw, case: str, turn: int) -> tuple[list[Any], dict[str, int]]:
    """An order built around one rule, and its quote."""
    few, price, net = d.between(1, 3), d.between(101, 999), d.between(1, 20) * 200
    half = next(extra for extra in range(200) if extra * d["tax"] % 200 == 50)
    quantities = {"bulk": [d["bulk"] + turn % 3 - 1], "repeats": [few, d["bulk"] - few - turn % 2]}.get(case, [1, few])
    prices = {"shipping": [d["free"] - few * price - turn % 2, price], "tax": [net + half, 200]}.get(case, [price] * 2)
    prices = [d["free"], price] if case == "express" and turn % 2 else prices
    skus = d.words(1) * 2 if case == "repeats" else d.words(2)
    lines: list[dict[str, Any]] = [{"sku": s, "price": p, "quantity": q} for s, p, q in zip(skus, prices, quantities)]
    costs = [line["price"] * line["quantity"] for line in lines]
    goods = sum(cost - cost // 10 * (sum(quantities) >= d["bulk"]) for cost in costs)
    order: dict[str, Any] = {"lines": lines}
    if d.has("coupon"):
        order["coupon"] = d.pick([goods // 3, goods + price] if turn else [goods + 1]) if case == "coupon" else 0
        order["express"] = case == "express" or (case == "digital" and d.chance(0.5))
        goods -= min(goods, order["coupon"])
    for at, line in enumerate(lines) if d.has("digital") else []:
        line["digital"] = case == "digital" and (at == 0 or turn % 2 == 0)
    shipping = 595 * (goods < d["free"]) + 900 * order.get("express", False)
    shipping *= not (case == "digital" and turn % 2 == 0)
    tax = int((Decimal(goods) * d["tax"] / 100).quantize(Decimal(1), ROUND_HALF_UP))
    return [order], {"goods": goods, "shipping": shipping, "tax": tax, "total": goods + shipping + tax}


def build(d: Draw) -> Draft:
    rules = [rule for rule in d.rules if d.has(rule)]
    code = source_of(quote, d.has)
    for rule in rules:
        code = code.replace(*d.pick(BUGS[rule]))
    examples = [_example(d, rule, 1) for rule in d.some(rules, 2)]
    files = {
        "shop/pricing.py": f"BULK = {d['bulk']}\nFREE = {d['free']}\nTAX = {d['tax']}\n\n\n{code}",
        "shop/examples.json": json_text([{"order": order, "quote": result} for (order,), result in examples]),
    }
    groups = [[_example(d, rule, turn) for turn in range(6)] for rule in rules]
    return Draft(files, [Program.of("shop/pricing.py", "quote", groups)])


def solve(w: Desk) -> None:
    for right, wrong in (bug for rule, bugs in BUGS.items() if w.follows(rule) for bug in bugs):
        w.files["shop/pricing.py"] = w.files["shop/pricing.py"].replace(wrong, right)
