"""Rollouts at once: real sandboxes, light clients, the proxy, a slow mock engine and a real checker.

Each part has actors and a process of its own. `key=value` words are settings for all of them.
"""

import argparse
import json
import logging
import subprocess
import sys
from contextlib import redirect_stdout
from typing import Any

from perf.rollouts.measure import measure_growth, measure_wave
from perf.rollouts.workload import GROUP


def run_part(part: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "perf.rollouts", *sys.argv[1:], "--json", "--only", part]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode:
        raise SystemExit(result.returncode)
    return json.loads(result.stdout)


def run_all(sizes: list[int]) -> dict[str, Any]:
    parts = [run_part(part) for part in ("small", "large", "long")]
    small, large, long = parts

    def ratio(cost: str) -> float | None:
        if not large[cost] or not small[cost]:
            return None
        return round(large[cost] / small[cost], 2)

    return {
        "peak_concurrent": large["peak_concurrent"],
        **{name: sum(part[name] for part in parts) for name in ("lost", "faulted", "leaked")},
        "cpu_ratio": ratio("cpu_ms_per_rollout"),
        "memory_ratio": ratio("mb_per_rollout"),
        "memory_growth": long["memory_growth"],
        f"at_{sizes[0]}": small,
        f"at_{sizes[1]}": large,
        "long_run": long,
    }


def show(figures: dict[str, Any], indent: str = "") -> None:
    for name, value in figures.items():
        if isinstance(value, dict) and "lost" in value:
            print(f"\n{name}")
            show(value, "  ")
        else:
            text = ", ".join(f"{part} {each}" for part, each in value.items()) if isinstance(value, dict) else value
            print(f"{indent}{name:22}{text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--sizes", type=int, nargs=2, default=[200, 5000], metavar=("SMALL", "LARGE"))
    parser.add_argument("--reply-s", type=float, default=5, help="how long the engine takes for each reply")
    parser.add_argument("--waves", type=int, default=10, help="of the long run, at the small size")
    parser.add_argument("--only", choices=["small", "large", "long"])
    arguments = parser.parse_args()
    small, large = arguments.sizes
    if small % GROUP or large % GROUP or not 0 < small < large or arguments.waves < 3:
        parser.error(f"give two rising sizes that are multiples of {GROUP}, and at least 3 waves")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("clawtree").setLevel(logging.INFO)
    with redirect_stdout(sys.stderr):  # Ray prints its warnings.
        if arguments.only == "long":
            figures = measure_growth(small, arguments.waves, arguments.settings)
        elif arguments.only:
            size = small if arguments.only == "small" else large
            figures = measure_wave(size, arguments.reply_s, arguments.settings)
        else:
            figures = run_all(arguments.sizes)
    if arguments.json:
        print(json.dumps(figures))
    else:
        show(figures)


if __name__ == "__main__":
    main()
