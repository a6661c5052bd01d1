"""Replay recorded connections against a firewall's rules."""

from __future__ import annotations

import ipaddress
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import csv_text, json_text, lines_text
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
We are about to switch on a new firewall, and I would like to know what it would have done to yesterday's traffic. The
rules are in `input/firewall.rules`, one a line, as `NUMBER ACTION PROTOCOL from SOURCE to DESTINATION port PORTS`.
Addresses are CIDR blocks, and `any` matches everything in its field. The connections are in `input/flows.csv`. The
first matching rule decides. If none matches, the connection is denied, and its rule is `default`.

- [1 order] Rules are tried by ascending number, which is not the order of the file.
- [1 comments] Lines that start with `#` are switched off.
- [1 ranges] Ports are a comma-separated list of single ports and ranges. A range such as `80-90` includes both ends.
- [2 groups] `@name` stands for all the blocks of that group in `input/groups.json`. A group can list other groups.
- [2 log] A rule whose action is `log` decides nothing: the search goes on past it.
- [3 negation] `!` before a source matches every address that is not in it.
- [3 nat] Before any rule is tried, a destination that appears as `public` in `input/nat.csv` is replaced by `private`.

Write `output/verdicts.csv` with the columns flow_id, action, rule, where action is `allow` or `deny`, and rule is the
number of the rule that decided, or `default`.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "flow_id,action,rule"


def build(d: Draw) -> Draft:
    site = d.between(1, 200)

    def block() -> tuple[str, set[int]]:
        """Some of the site's eight /24 networks."""
        bits = d.between(0, 2)
        first = d.between(0, 7) >> bits << bits
        return f"10.{site}.{first}.0/{24 - bits}", set(range(first, first + 2**bits))

    groups: dict[str, list[str]] = {}
    named: list[tuple[str, set[int]]] = []
    for name in d.words(3):
        members = [block(), d.pick(named) if named else block()]
        groups[name] = [text for text, _ in members]
        named.append((f"@{name}", members[0][1] | members[1][1]))
    rules, lines = [], []
    for number in sorted(d.some(range(5, 400, 5), d.by_level(10, 14, 18))):
        (source, sources), (target, targets) = (d.pick(named) if d.trap("groups") else block() for _ in range(2))
        if d.trap("negation", 0.25):
            source, sources = f"!{source}", set(range(8)) - sources
        elif d.chance(0.2):
            source, sources = "any", set(range(8))
        low, single = d.pick([8000, 8010, 8020]), d.pick([22, 53, 443, 5432])
        span = list(range(low, low + 21, 10))
        text, ports = d.pick([(f"{single}", [single]), (f"{single},{low}-{low + 20}", [single, *span])])
        action = "log" if d.trap("log", 0.15) else d.pick(["allow", "allow", "deny"])
        protocol, off = d.pick(["tcp", "tcp", "udp", "any"]), d.chance(0.15)
        lines.append(f"{'# ' * off}{number} {action} {protocol} from {source} to {target} port {text}")
        rules.append((number, "off" if off else action, protocol, sorted(sources), sorted(targets), ports))
    flows, verdicts = [], []
    nat: list[list[str]] = []
    for flow in d.ids("F", d.by_level(30, 40, 50)):
        aim = d.pick(rules)
        start, end, port = d.pick(aim[3] or [0]), d.pick(aim[4]), d.pick(aim[5])
        protocol = aim[2] if aim[2] != "any" and d.chance(0.9) else d.pick(["tcp", "udp"])
        hits = [r for r in rules if r[2] in (protocol, "any") and start in r[3] and end in r[4] and port in r[5]]
        deciding = [[action, str(number)] for number, action, *_ in hits if action in ("allow", "deny")]
        verdicts.append([flow, *(deciding[0] if deciding else ["deny", "default"])])
        address = f"10.{site}.{end}.{d.between(1, 254)}"
        if d.trap("nat", 0.2):
            nat.append([f"203.0.113.{len(nat) + 10}", address])
            address = nat[-1][0]
        flows.append([flow, protocol, f"10.{site}.{start}.{d.between(1, 254)}", address, port])
    files = {
        "input/firewall.rules": lines_text(d.shuffled(lines)),
        "input/flows.csv": csv_text("flow_id,protocol,source,destination,port", flows),
    }
    if d.has("groups"):
        files["input/groups.json"] = json_text(groups)
    if nat:
        files["input/nat.csv"] = csv_text("public,private", nat)
    return Draft(files, [Table("output/verdicts.csv", HEADER, verdicts)])


def solve(w: Desk) -> None:
    groups = w.load("input/groups.json") if w.follows("groups") else {}
    nat = {row["public"]: row["private"] for row in w.rows("input/nat.csv")} if "input/nat.csv" in w.files else {}

    def inside(address: str, block: str) -> bool:
        if block.startswith("!"):
            return inside(address, block[1:]) != w.follows("negation")
        if block.startswith("@"):
            return any(inside(address, member) for member in groups.get(block[1:], []))
        return block == "any" or ipaddress.ip_address(address) in ipaddress.ip_network(block)

    def listed(port: int, ports: str) -> bool:
        spans = [[int(end) for end in span.split("-")] for span in ports.split(",")]
        return any(port == span[0] or span[0] < port < span[-1] + w.follows("ranges") for span in spans)

    lines = [line for line in w.lines("input/firewall.rules") if not (w.follows("comments") and line[0] == "#")]
    rules = [line.lstrip("# ").split() for line in lines if not (w.follows("log") and " log " in line)]
    if w.follows("order"):
        rules.sort(key=lambda rule: int(rule[0]))
    rows = []
    for flow in w.rows("input/flows.csv"):
        destination = nat.get(flow["destination"], flow["destination"]) if w.follows("nat") else flow["destination"]
        matches = (
            [action, number]
            for number, action, protocol, _, source, _, target, _, ports in rules
            if protocol in ("any", flow["protocol"]) and listed(int(flow["port"]), ports)
            if inside(flow["source"], source) and inside(destination, target)
        )
        rows.append([flow["flow_id"], *next(matches, ["deny", "default"])])
    w.table("output/verdicts.csv", HEADER, rows)
