import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from perf import startup
from perf.startup.meter import measure
from perf.startup.workload import ROLLOUTS, cases, command, install

CASES = ("train", "train_dashboard", "eval", "finished")


def is_written(path: Path | None) -> bool:
    return path is not None and path.exists() and path.stat().st_size > 0


def run(names: list[str], commits: dict[str, str | None], details: bool) -> dict[str, Any]:
    """Run each case with each side's commit, and return the costs by case and side."""
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as name, cases(Path(name)) as known:
        folders = {side: Path(name, side) for side in commits}
        environments = {side: install(folders[side] / "code", commit) for side, commit in commits.items()}
        for case_name in names:
            case = known[case_name]
            costs = figures.setdefault(case_name, {})
            for side, folder in folders.items():
                reached = partial(is_written, folder / case.run_dir / "metrics.jsonl" if case.stops_at_step else None)
                cost = asdict(measure(command(case), folder, environments[side], reached))
                scored = json.loads((folder / case.run_dir / "summary.json").read_text())["scored"]
                if scored < ROLLOUTS:
                    sys.exit(f"{case_name}, {side}: only {scored} of {ROLLOUTS} rollouts were scored")
                costs[side] = {key: value for key, value in cost.items() if details or key != "parts"}
                print(f"{case_name}, {side}: {cost['cpu_s']} CPU s", file=sys.stderr)
            if "before" in costs:
                costs["cpu_ratio"] = round(costs["now"]["cpu_s"] / costs["before"]["cpu_s"], 2)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=startup.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", metavar="COMMIT", help="time this commit too")
    parser.add_argument("--commit", help="time this commit in the place of the working tree")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--details", action="store_true", help="add each kind of process's cost")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")
    options = parser.parse_args()
    if "finished" in options.only and "train" not in options.only:
        parser.error("the case `finished` needs `train`")
    commits = {"now": options.commit}
    if options.against:
        commits["before"] = options.against
    figures = run([name for name in CASES if name in options.only], commits, options.details)
    print(json.dumps(figures, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
