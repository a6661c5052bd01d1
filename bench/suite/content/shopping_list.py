"""Scale recipes for a menu, and work out what to buy."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    cents,
    csv_text,
    lines_text,
    money,
    shifted,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
I am catering a retreat and need the shopping list. `input/menu.csv` says how many portions of each dish we serve on
each day, the recipes are in `input/recipes/`, and `input/shop.csv` gives each ingredient's pack size and price. Scale
each recipe exactly, without rounding, from the number that it serves to the portions that we need.

- [1 units] Amounts are in g, kg, ml or l. A kg is 1000 g, and an l is 1000 ml.
- [1 pantry] Subtract what we already have, according to `input/pantry.csv`.
- [1 packs] Then buy the fewest whole packs that cover what is missing.
- [2 optional] Leave out recipe lines marked `(optional)`.
- [2 spoons] Amounts can also be fractions, such as `1/2` or `1 1/2`, and in tsp (5 ml), tbsp (15 ml) or cup (240 ml).
- [3 nested] A line such as `- 2 batches of pesto` needs twice everything in that recipe as written, whatever it serves.
  It scales along with the recipe that uses it.
- [3 expired] Pantry items whose `use_by` is before the first day of the menu cannot be used. All the others can.

Write `output/shopping.csv` with the columns ingredient, packs, cost (for all those packs), only for the ingredients
that we must buy.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "ingredient,packs,cost"
SOLIDS = ["flour", "rice", "lentils", "onions", "tomatoes", "butter", "spinach", "feta", "almonds", "carrots"]
LIQUIDS = ["olive oil", "milk", "stock", "cream", "vinegar", "soy sauce"]
UNITS = {"g": 1, "kg": 1000, "ml": 1, "l": 1000, "tsp": 5, "tbsp": 15, "cup": 240}


def build(d: Draw) -> Draft:
    start, files = d.monday(), {}

    def recipe(name: str, serves: int, base: tuple[str, Counter[str]] | None) -> Counter[str]:
        lines, needs = [], Counter[str]()
        for item in d.some(SOLIDS + LIQUIDS, d.between(4, 6)):
            small, large = ("g", "kg") if item in SOLIDS else ("ml", "l")
            amount = d.between(2, 30) * 50
            text = f"{amount / 1000:g} {large}" if amount > 900 else f"{amount} {small}"
            if item in LIQUIDS and d.trap("spoons", 0.6):
                text, amount = d.pick([("1/2 cup", 120), ("1 1/2 cup", 360), ("6 tbsp", 90), ("8 tsp", 40)])
            optional = d.trap("optional", 0.15)
            lines.append(f"- {text} {item}{' (optional)' * optional}")
            needs[item] += 0 if optional else amount
        if base:
            batches = d.between(2, 3)
            lines.append(f"- {batches} batches of {base[0]}")
            needs.update({item: amount * batches for item, amount in base[1].items()})
        files[f"input/recipes/{name}.md"] = lines_text([f"# {name}", "", f"Serves {serves}", "", *lines])
        return needs

    base = ("sauce", recipe("sauce", 4, None)) if d.has("nested") else None
    menu, twelfths = [], Counter[str]()
    for word in d.words(d.by_level(4, 5, 6)):
        dish, serves = f"{word}-{d.pick(['stew', 'bake', 'salad', 'pie'])}", d.pick([4, 6, 12])
        needs = recipe(dish, serves, base if d.chance(0.4) else None)
        for day in d.some(range(3), d.between(1, 2)):
            menu.append((shifted(start, day), dish, d.between(5, 30)))
            twelfths.update({item: amount * menu[-1][2] * 12 // serves for item, amount in needs.items()})
    shop, pantry, rows = [], [], []
    for item in SOLIDS + LIQUIDS:
        unit, pack, price = "g" if item in SOLIDS else "ml", d.pick([250, 400, 500, 750]), d.between(89, 649)
        stock, expired = d.between(2, 40) * 100 * d.chance(0.6), d.trap("expired")
        shop.append([item, f"{pack} {unit}", money(price)])
        use_by = shifted(min(menu)[0], -d.between(1, 9) if expired else d.pick([0, 9, 60]) + 3 * (d.level < 3))
        pantry += [[item, f"{stock} {unit}", use_by]] if stock else []
        packs = -((12 * stock * (not expired) - twelfths[item]) // (12 * pack))
        rows += [[item, packs, packs * price / 100]] if packs > 0 else []
    files["input/menu.csv"] = csv_text("date,dish,portions", sorted(menu))
    files["input/pantry.csv"] = csv_text("item,amount,use_by", pantry)
    files["input/shop.csv"] = csv_text("item,pack,price", shop)
    return Draft(files, [Table("output/shopping.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    def quantity(text: str) -> Fraction:
        *numbers, unit = text.split()
        unknown = not w.follows("units" if unit in ("kg", "l") else "spoons")
        return sum(map(Fraction, numbers), Fraction()) * (1 if unknown else UNITS[unit])

    def cook(name: str, times: Fraction) -> None:
        for amount, item in re.findall(r"(?m)^- ([\d./ ]+ \w+) (.*)", w.files[f"input/recipes/{name}.md"]):
            if amount.endswith("batches"):
                cook(item.removeprefix("of "), times * int(amount.split()[0]) * w.follows("nested"))
            elif not (w.follows("optional") and "(optional)" in item):
                missing[item.removesuffix(" (optional)")] += times * quantity(amount)

    missing: dict[str, Fraction] = defaultdict(Fraction)
    menu = w.rows("input/menu.csv")
    for meal in menu:
        serves = re.findall(r"Serves (\d+)", w.files[f"input/recipes/{meal['dish']}.md"])[0]
        cook(meal["dish"], Fraction(int(meal["portions"]), int(serves)))
    for row in w.rows("input/pantry.csv") if w.follows("pantry") else []:
        if row["use_by"] >= min(meal["date"] for meal in menu) or not w.follows("expired"):
            missing[row["item"]] -= quantity(row["amount"])
    rows = []
    for row in w.rows("input/shop.csv"):
        share = missing[row["item"]] / quantity(row["pack"])
        if (packs := math.ceil(share) if w.follows("packs") else round(share)) > 0:
            rows.append([row["item"], packs, money(packs * cents(row["price"]))])
    w.table("output/shopping.csv", HEADER, rows)
