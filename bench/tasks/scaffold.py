"""A small, complete task to start one's own from."""

import json
from pathlib import Path

from clawtree.core.errors import InputError, require

_PROMPT = (
    "orders.csv lists orders. Add up the amounts of the paid ones for each customer, and write the sums to "
    "totals.json, as one JSON object from each customer's name to a number. Leave out customers with no paid order."
)
_FILES = {
    "input_files/orders.csv": """\
customer,amount,status
Amara,120.50,paid
Bo,40.00,paid
Amara,15.25,paid
Chidi,99.00,refunded
Bo,60.00,open
""",
    "reward/reward.sh": """\
#!/usr/bin/env bash
# Runs in the workspace, once the agent is gone. It prints a score, or a JSON object of checks.
exec python3 reward/check.py
""",
    "reward/check.py": '''\
"""Missing, empty and malformed outputs must earn 0, without a crash."""

import json
from pathlib import Path

EXPECTED = {"Amara": 135.75, "Bo": 40.0}

try:
    totals = dict(json.loads(Path("totals.json").read_text()))
except (OSError, ValueError, TypeError):
    totals = {}

checks = {"customers": totals.keys() == EXPECTED.keys()}
for name, expected in EXPECTED.items():
    total = totals.get(name)
    checks[f"total_{name}"] = isinstance(total, (int, float)) and abs(total - expected) < 0.005

# The score is the mean of the checks. To weigh them yourself, add the key "reward".
print(json.dumps(checks))
''',
    "solution/solve.sh": """\
#!/usr/bin/env bash
# Runs in the workspace, in the agent's place, and must score 1. What it prints is the final message.
python3 - <<'PYTHON'
import csv, json

totals = {}
with open("orders.csv") as orders:
    for order in csv.DictReader(orders):
        if order["status"] == "paid":
            totals[order["customer"]] = totals.get(order["customer"], 0) + float(order["amount"])
with open("totals.json", "w") as output:
    json.dump(totals, output)
PYTHON
echo "The sums are in totals.json."
""",
}


def write_scaffold(folder: Path) -> list[str]:
    """Write the example task into a new folder, whose name is its id. Return the names of its files."""
    entry = {"user_query": _PROMPT, "metadata": {"category": "analysis"}}
    files = {"data_entry.json": json.dumps(entry, indent=2) + "\n", **_FILES}
    try:
        require(not (folder.is_dir() and any(folder.iterdir())), f"{folder} is not empty; name a new folder")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}; name another folder") from None
    return list(files)
