"""What the demo costs and gains: `python -m perf.demo --json --against COMMIT --seeds 0 1 2`.

It runs `clawtree train demo` once for each seed, on a copy of the working tree, and `--against` runs that commit's own
demo on the first seed. Memory is the peak of the process tree's summed proportional set sizes, read every few seconds.
`time_ratio` is the mean wall time over the other commit's, so nothing else should run on the machine.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from perf.startup.meter import measure
from perf.startup.workload import Case, command, install

STEP_METRICS = ("reward", "truncated_fraction", "tokens/forest", "time/wait_s", "time/train_s", "time/push_s")


def run_demo(run: Path, env: Mapping[str, str], words: Sequence[str], details: bool) -> dict[str, Any]:
    """Run one demo in a new run folder, and return its figures."""
    cost = measure(command(Case(["train", "demo", *words], str(run))), run.parent, env, lambda: False)
    summary = json.loads((run / "summary.json").read_text())
    figures = {
        "wall_s": cost.wall_s,
        "cpu_s": cost.cpu_s,
        "memory_gb": round(cost.memory_mb * 2**20 / 1e9, 2),
        **{name: summary[name] for name in ("heldout_before", "heldout_after", "logprob_gap", "faulted")},
        "warnings": [warning["text"] for warning in summary["warnings"]],
    }
    if details:
        lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        figures["steps"] = {name: [round(line[name], 2) for line in lines if name in line] for name in STEP_METRICS}
        figures["parts"] = cost.parts
    return figures


def run_seeds(side: str, commit: str | None, seeds: Sequence[int], options: argparse.Namespace) -> list[dict[str, Any]]:
    """Return the figures of a commit's demo, or the working tree's, for each seed."""
    runs = []
    with tempfile.TemporaryDirectory() as code:
        env = install(Path(code), commit)
        for seed in seeds:
            with tempfile.TemporaryDirectory() as scratch:
                run = (options.keep or Path(scratch)).absolute() / f"{side}-{seed}"
                runs.append({"seed": seed} | run_demo(run, env, [*options.settings, f"seed={seed}"], options.details))
            print(f"{side}: {json.dumps(runs[-1])}", file=sys.stderr)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="further settings, for every run")
    parser.add_argument("--against", metavar="COMMIT", help="run this commit too")
    parser.add_argument("--commit", help="run this commit in the place of the working tree")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the run folders in this new folder")
    parser.add_argument("--details", action="store_true", help="add each step, and each kind of process")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    options = parser.parse_args()
    if options.keep:
        if options.keep.exists():  # A finished run in it would be resumed, and take no time.
            parser.error(f"{options.keep} exists; give --keep a new folder")
        options.keep.mkdir(parents=True)
    runs = run_seeds("now", options.commit, options.seeds, options)
    report: dict[str, Any] = {"now": runs}
    if options.against:
        (before,) = run_seeds("before", options.against, options.seeds[:1], options)
        report["before"] = before
        report["time_ratio"] = round(fmean(run["wall_s"] for run in runs) / before["wall_s"], 2)
    print(json.dumps(report, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
