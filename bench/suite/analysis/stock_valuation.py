"""Value stock first-in, first-out."""

from __future__ import annotations

from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import cents, csv_text, money, shifted
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
The auditors want our stock valued for the quarter. We started it with nothing; the deliveries are in
`input/receipts.csv` and the customer orders in `input/orders.csv`. Go through both in date order. No product has two
movements on one day.

- [1 fifo] Orders take the oldest units in stock first, each at the cost at which it was received.
- [1 cancelled] Orders whose status is `cancelled` never happened.
- [1 short] If there is too little in stock, the order ships what there is. The missing units are lost sales, and are
  not shipped later.
- [2 cases] A receipt whose unit is `case` gives its quantity and price per case. See `input/products.csv` for the size.
- [2 freight] A receipt's `freight` is part of its cost, spread evenly over its units.
- [3 expiry] Units received more than the product's `shelf_days` before an order's date have expired and cannot ship.
  They are thrown away, and count neither as sold nor as stock. At the end, apply the same test on the date in
  `input/closing_date.txt`.
- [3 renamed] Some products changed code during the quarter. Treat a `former_sku` as the product's present `sku`.

Write `output/valuation.csv` with the columns sku, units_left, stock_value, cost_of_sales, lost_units, with one row for
each product. Cost of sales is the cost of all the units that shipped.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "sku,units_left,stock_value,cost_of_sales,lost_units"


def build(d: Draw) -> Draft:
    start, products, receipts, orders, rows = d.monday(), [], [], [], []
    for sku in d.ids("SKU-", d.by_level(5, 6, 8)):
        size, shelf = d.pick([6, 10, 12]), d.between(20, 45) if d.has("expiry") else 365
        former = f"OLD-{sku[:3:-1]}" if d.trap("renamed", 0.4) else ""
        products.append([sku, d.words(1)[0].title(), size, shelf, former])
        units: list[tuple[int, int]] = []
        sold = lost = 0
        for turn, day in enumerate(sorted(d.some(range(90), d.between(8, 12)))):
            code = former if former and day < 40 else sku
            units = [unit for unit in units if day - unit[0] <= shelf]
            if turn == 0 or d.chance(0.45):
                pack = size if d.trap("cases", 0.4) else 1
                count, price = d.between(12, 48) // pack, d.between(200, 1500)
                freight = d.between(5, 60) if d.trap("freight", 0.5) else 0
                units += [(day, price + freight)] * (count * pack)
                terms = ["case" if pack > 1 else "each", money(price * pack), money(freight * count * pack)]
                receipts.append([shifted(start, day), code, count, *terms])
                continue
            count, status = d.between(4, 30), d.pick(["confirmed"] * 4 + ["cancelled"])
            orders.append([shifted(start, day), code, count, status])
            if status == "confirmed":
                sold, lost = sold + sum(cost for _, cost in units[:count]), lost + max(0, count - len(units))
                units = units[count:]
        left = [cost for day, cost in units if 90 - day <= shelf]
        rows.append([sku, len(left), sum(left) / 100, sold / 100, lost])
    files = {
        "input/products.csv": csv_text("sku,name,case_size,shelf_days,former_sku", products),
        "input/receipts.csv": csv_text("date,sku,quantity,unit,price_per_unit,freight", d.shuffled(receipts)),
        "input/orders.csv": csv_text("date,sku,units,status", d.shuffled(orders)),
        "input/closing_date.txt": f"{shifted(start, 90)}\n",
    }
    return Draft(files, [Table("output/valuation.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    movements = sorted(w.rows("input/receipts.csv") + w.rows("input/orders.csv"), key=lambda row: row["date"])
    closing = {"date": w.lines("input/closing_date.txt")[0], "units": "0", "status": "closing"}
    rows = []
    for product in w.rows("input/products.csv"):
        codes = [product["sku"], product["former_sku"] if w.follows("renamed") else ""]
        lots: list[dict[str, Any]] = []
        sold = lost = 0
        for row in [*(row for row in movements if row["sku"] in codes), closing]:
            if w.follows("expiry"):
                lots = [lot for lot in lots if shifted(lot["date"], int(product["shelf_days"])) >= row["date"]]
            if "quantity" in row:
                pack = int(product["case_size"]) if w.follows("cases") and row["unit"] == "case" else 1
                count = int(row["quantity"]) * pack
                paid = int(row["quantity"]) * cents(row["price_per_unit"]) + cents(row["freight"]) * w.follows(
                    "freight"
                )
                lots.append({"date": row["date"], "count": count, "cost": paid // count})
            elif row["status"] != "cancelled" or not w.follows("cancelled"):
                wanted = int(row["units"])
                if not w.follows("short") and wanted > sum(lot["count"] for lot in lots):
                    lots_open = []
                else:
                    lots_open = lots if w.follows("fifo") else lots[::-1]
                for lot in lots_open:
                    taken = min(wanted, lot["count"])
                    lot["count"], wanted, sold = lot["count"] - taken, wanted - taken, sold + taken * lot["cost"]
                lost += wanted
        value = sum(lot["count"] * lot["cost"] for lot in lots)
        rows.append([product["sku"], sum(lot["count"] for lot in lots), money(value), money(sold), lost])
    w.table("output/valuation.csv", HEADER, rows)
