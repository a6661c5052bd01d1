"""python -m perf.faults [--faults N | --cuts] [--seed N] [--only WORD ...] [--json]"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from perf.faults import cuts
from perf.faults.audit import audit, audit_recoveries, audit_tokens
from perf.faults.driver import Driver
from perf.faults.injector import DAMAGE, END_THE_DRIVER, FROZEN_ACTORS, NEED_A_WHOLE_RUN, Injector
from perf.faults.nodes import Cluster, running_cluster
from perf.faults.workload import CALLS, write_workload

MUST_BE_ZERO = (
    "lost",
    "trained_twice",
    "faults_scored",
    "never_sampled",
    "too_stale",
    "damage_missed",
    "false_alarms",
    "leaked",
)
OVERLAP_CHANCE = 0.5
"""The chance that a fault which comes alone is followed by another while the run still recovers."""
NUMEROUS = ("Sandbox", "Harness", "RolloutWorker", "bwrap")
EXTRA_TURNS = 7


def schedule(kinds: list[str], draws: random.Random) -> Iterator[str]:
    """Yield faults in alternating rounds: every kind once, and then the kinds that hit the most numerous processes."""
    common = [kind for kind in kinds if kind.endswith(NUMEROUS)] * EXTRA_TURNS
    while True:
        yield from draws.sample(kinds, len(kinds))
        yield from draws.sample(common, len(common))


def may_overlap(fault: str, following: str) -> bool:
    """Return whether a fault may come before the last has passed. A run whose driver is dead has no watchdog."""
    is_unwatched = fault in END_THE_DRIVER and following.startswith("freeze")
    return following not in NEED_A_WHOLE_RUN and not is_unwatched


def inject(injector: Injector, faults: list[str], draws: random.Random) -> dict[str, int]:
    """Inject the faults. Return each kind's median recovery time, over the faults that did not overlap."""
    recoveries = defaultdict[str, list[float]](list)
    is_alone = True
    injector.recover()
    for number, fault in enumerate(faults, 1):
        time.sleep(draws.uniform(0, 1.5))
        print(time.strftime("[%H:%M:%S]"), f"{number}/{len(faults)}: {fault}", file=sys.stderr)
        injected_at = time.monotonic()
        injector.faults[fault]()
        can_overlap = is_alone and number < len(faults) and may_overlap(fault, faults[number])
        if can_overlap and draws.random() < OVERLAP_CHANCE:
            is_alone = False
            continue
        injector.recover()
        if is_alone:
            recoveries[fault].append(time.monotonic() - injected_at)
        is_alone = True
    return {fault: round(median(times)) for fault, times in sorted(recoveries.items())}


@contextmanager
def training(folder: Path, overrides: list[str]) -> Iterator[tuple[Cluster, Driver]]:
    (folder / "tmp").mkdir()
    with (
        running_cluster(folder / "tmp") as cluster,
        closing(Driver(folder, [*overrides, f"ray.address={cluster.address}"])) as driver,
    ):
        yield cluster, driver


def measure_cuts(folder: Path, seed: int) -> dict[str, Any]:
    draws = random.Random(seed)
    overrides = [*write_workload(folder, seed, cuts.CALLS), "rollouts.resume=off"]
    started = time.monotonic()
    with training(folder, overrides) as (cluster, driver):
        switched_at = cuts.cut_twice(folder, Injector(cluster, driver, draws), driver, draws)
    return {
        **audit(folder, cuts.CALLS),
        **audit_tokens(folder),
        **cuts.compare_halves(folder, switched_at),
        "wall_s": round(time.monotonic() - started),
    }


def measure(folder: Path, count: int, seed: int, only: list[str]) -> dict[str, Any]:
    draws = random.Random(seed)
    overrides = write_workload(folder, seed, CALLS)
    started = time.monotonic()
    with training(folder, overrides) as (cluster, driver):
        injector = Injector(cluster, driver, draws)
        kinds = [kind for kind in injector.faults if not only or any(word in kind for word in only)]
        if not kinds:
            raise SystemExit(f"--only names none of: {', '.join(injector.faults)}")
        faults = list(islice(schedule(kinds, draws), count))
        recovery_s = inject(injector, faults, draws)
        driver.finish()
        deadline = time.monotonic() + 60
        while (leaks := cluster.leaks()) and time.monotonic() < deadline:
            time.sleep(1)
    for leak in leaks:
        print(f"left behind: {leak}", file=sys.stderr)
    injected = Counter(faults)
    return {
        "faults_injected": injected.total(),
        **audit(folder, CALLS),
        **audit_tokens(folder),
        **audit_recoveries(driver, injected[DAMAGE], sum(injected[kind] for kind in FROZEN_ACTORS)),
        "leaked": len(leaks),
        "longest_frozen_s": round(max(injector.frozen_s, default=0)),
        "wall_s": round(time.monotonic() - started),
        "injected": dict(sorted(injected.items())),
        "recovery_s": recovery_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--cuts", action="store_true", help="count the tokens thrown away, with and without going on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[], help="words of the faults to draw, as `freeze` or `Engine`")
    parser.add_argument("--keep", type=Path, help="a new folder for the run, which then stays")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(sys.stderr):  # Ray prints its warnings.
        folder = (arguments.keep or Path(temporary)).absolute()
        if arguments.cuts:
            figures = measure_cuts(folder, arguments.seed)
        else:
            figures = measure(folder, arguments.faults, arguments.seed, arguments.only)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{key:17}{value}" for key, value in figures.items()))
    sys.exit(any(figures.get(name) for name in MUST_BE_ZERO))


if __name__ == "__main__":
    main()
