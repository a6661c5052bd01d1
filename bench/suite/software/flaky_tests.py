"""Tell flaky tests from broken ones in CI reports."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from xml.etree import ElementTree

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    clock,
    csv_text,
    lines_text,
    shifted,
)
from clawtree.bench.suite.outputs import Draft, Table

BRIEF = """
CI has been red a lot, and I want to know which tests to blame. `input/runs.csv` lists the runs with their commit and
start time, and `input/reports/` has each run's JUnit report. A test is named `classname::name`. A test case that holds
a `failure` element failed, and one that holds nothing passed.

- [1 errors] An `error` element is a failure too.
- [1 skipped] A `skipped` test case is neither a pass nor a failure. Act as if it were not in the report.
- [1 commit] A test is `flaky` if it both passed and failed on one and the same commit. Otherwise it is `broken` if it
  failed in the latest run that has it, and `fixed` if it did not.
- [2 aborted] Ignore runs whose status is `aborted` altogether.
- [2 retries] A test case can appear twice in one report, because it was retried. Each appearance is a result.
- [3 outage] Ignore a result whose failure or error message starts with `infra:`, as if it were skipped.
- [3 renames] `input/renames.txt` has lines `old -> new`. Count the results of the old name under the new one.

Write `output/tests.csv` with the columns test, verdict, failures, passes, only for tests with at least one failure.
"""
OPTIONS: dict[str, Any] = {}
HEADER = "test,verdict,failures,passes"


def build(d: Draw) -> Draft:
    start, commits = d.monday(), [f"{d.between(2**24, 2**28 - 1):x}" for _ in range(4)]
    runs = d.shuffled(d.ids("run-", 9))
    reports: dict[str, list[str]] = {run: [] for run in runs}
    cases = d.cases(d.by_level(14, 18, 24), "stable flaky flaky broken fixed retries")
    renames, rows = [], []
    for word, case in zip(d.words(len(cases)), cases):
        suite, turn = f"tests.{d.pick(['api', 'db', 'ui'])}", d.between(1, 3) * 2
        # Two runs of each commit, and then one that was aborted. A result is True for a pass.
        results = [[{"broken": at < turn, "fixed": at >= turn}.get(case, True)] for at in range(8)]
        if case in ("flaky", "retries"):
            results[turn + d.between(0, 1)] = [False] if case == "flaky" else [False, True]
        if case != "flaky" and case != "retries":
            results[d.pick([1, 3, 7])] = []
        renamed = d.trap("renames", 0.25)
        renames += [f"{suite}::test_old_{word} -> {suite}::test_{word}"] * renamed
        for at, (run, outcomes) in enumerate(zip(runs, [*results, [d.chance(0.5)]])):
            tag = d.pick(["failure", "failure", "error"])
            absent = f'<{tag} message="infra: runner lost"/>' if d.trap("outage", 0.5) else "<skipped/>"
            failed = f'<{tag} message="expected {d.between(1, 9)}, got {d.between(10, 99)}"/>'
            name = f"test_old_{word}" if renamed and at < 4 else f"test_{word}"
            for inner in ["" if passed else failed for passed in outcomes] or [absent]:
                reports[run].append(f'  <testcase classname="{suite}" name="{name}">{inner}</testcase>')
        flat = [passed for outcomes in results for passed in outcomes]
        verdict = "flaky" if case == "retries" else case
        rows += [[f"{suite}::test_{word}", verdict, flat.count(False), flat.count(True)]] * (case != "stable")
    runs = runs if d.has("aborted") else runs[:8]
    files = {f"input/reports/{run}.xml": lines_text(["<testsuite>", *reports[run], "</testsuite>"]) for run in runs}
    listing = [
        [run, commits[min(at // 2, 3)], f"{shifted(start, at)} {clock(d.between(400, 1200))}", "finished"]
        for at, run in enumerate(runs)
    ]
    for row in listing[8:]:
        row[-1] = "aborted"
    files["input/runs.csv"] = csv_text("run,commit,started,status", sorted(listing))
    if d.has("renames"):
        files["input/renames.txt"] = lines_text(renames)
    return Draft(files, [Table("output/tests.csv", HEADER, rows)])


def solve(w: Desk) -> None:
    renames = dict(line.split(" -> ") for line in w.lines("input/renames.txt")) if w.follows("renames") else {}
    history = defaultdict(list)
    for run in sorted(w.rows("input/runs.csv"), key=lambda row: row["started"]):
        if w.follows("aborted") and run["status"] == "aborted":
            continue
        cases = list(ElementTree.fromstring(w.files[f"input/reports/{run['run']}.xml"]))
        for case in cases if w.follows("retries") else {case.get("name"): case for case in cases}.values():
            tags, name = {child.tag for child in case}, f"{case.get('classname')}::{case.get('name')}"
            outage = any(child.get("message", "").startswith("infra:") for child in case)
            if not (w.follows("skipped") and "skipped" in tags) and not (w.follows("outage") and outage):
                failed = "failure" in tags or (w.follows("errors") and "error" in tags)
                history[renames.get(name, name)].append((run["commit"] if w.follows("commit") else "", failed))
    rows = []
    for test, results in history.items():
        flaky = any((commit, not failed) in results for commit, failed in results)
        if failures := sum(failed for _, failed in results):
            verdict = "flaky" if flaky else "broken" if results[-1][1] else "fixed"
            rows.append([test, verdict, failures, len(results) - failures])
    w.table("output/tests.csv", HEADER, rows)
