"""python -m perf.faults [--faults N] [--seed N] [--json]"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from clawtree.core.checkpoints import list_checkpoints
from perf.faults.audit import audit
from perf.faults.nodes import ACTORS, SANDBOX_NODES, Cluster, running_cluster
from perf.faults.workload import GROUPS_PER_STEP, LEDGER, write_workload
from tests.support.commands import CLAWTREE

TARGETS = (*ACTORS, "bwrap", "node", "driver")
ON_EACH_NODE = ACTORS[:4]
DOUBLE_BLOWS = 0.25
"""The share of faults that another follows within seconds, while the run still recovers."""
STEPS_TO_RECOVER = 3
"""More than the buffer can have ready."""
TIMEOUT_S = 400


class Driver:
    def __init__(self, folder: Path, words: list[str]) -> None:
        self._folder = folder
        self._words = words
        self.start()

    def start(self, steps: int = 100_000) -> None:
        with (self._folder / "driver.log").open("a") as log:
            self.process = subprocess.Popen(
                [CLAWTREE, "train", *self._words, f"steps={steps}"],
                stdout=log,
                stderr=log,
                cwd=self._folder,
            )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def steps_taken(self) -> int:
        ledger = self._folder / LEDGER
        return ledger.read_text().count("\n") // GROUPS_PER_STEP if ledger.exists() else 0

    def wait_for(self, what: str, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"{what} did not come")
            time.sleep(0.2)
        return result

    def finish(self) -> None:
        """Stop it, and have it run to an end, so that every group which it admitted is due."""
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(TIMEOUT_S)
        self.start(list_checkpoints(self._folder / "run")[-1].step + STEPS_TO_RECOVER)
        if self.process.wait(TIMEOUT_S):
            raise self.failure("the run failed")

    def failure(self, what: str) -> SystemExit:
        return SystemExit(f"{(self._folder / 'driver.log').read_text()[-8000:]}\n{what}")


def targets(count: int, draws: random.Random) -> Iterator[str]:
    """Each kind once, before any comes again."""
    for first in range(0, count, len(TARGETS)):
        yield from draws.sample(TARGETS, len(TARGETS))[: count - first]


def strike(target: str, cluster: Cluster, driver: Driver, draw: float) -> None:
    def kill_one() -> bool:
        with suppress(psutil.Error, IndexError):
            found = cluster.processes(target)
            found[int(draw * len(found))].kill()
            return True
        return False

    if target == "node":
        cluster.replace(int(draw * SANDBOX_NODES))
    elif target == "driver":
        driver.close()
        driver.start()
    else:
        driver.wait_for(f"a {target} to kill", kill_one)


def recover(cluster: Cluster, driver: Driver) -> None:
    """Wait until every part is there again, and the run has trained on new rollouts."""
    whole = {title: SANDBOX_NODES if title in ON_EACH_NODE else 1 for title in ACTORS}
    goal = driver.steps_taken() + STEPS_TO_RECOVER
    driver.wait_for("progress", lambda: driver.steps_taken() >= goal)
    driver.wait_for("every part", lambda: all(len(cluster.processes(title)) >= whole[title] for title in ACTORS))


def measure(folder: Path, count: int, seed: int) -> dict[str, Any]:
    draws, words, started = random.Random(seed), write_workload(folder, seed), time.monotonic()
    injected, recoveries = Counter[str](), defaultdict[str, list[float]](list)
    (folder / "tmp").mkdir()
    with (
        running_cluster(folder / "tmp") as cluster,
        closing(Driver(folder, [*words, f"ray.address={cluster.address}"])) as driver,
    ):
        recover(cluster, driver)
        recovered = True
        for target in targets(count, draws):
            time.sleep(draws.uniform(0, 3))
            strike(target, cluster, driver, draws.random())
            injected[target] += 1
            print(f"{injected.total()}/{count}: killed a {target}", file=sys.stderr)
            struck, alone = time.monotonic(), recovered
            if recovered := draws.random() > DOUBLE_BLOWS or not alone or injected.total() == count:
                recover(cluster, driver)
                recoveries[target] += [time.monotonic() - struck] * alone
        driver.finish()
        deadline = time.monotonic() + 60
        while (leaks := cluster.leaks()) and time.monotonic() < deadline:
            time.sleep(1)
    for leak in leaks:
        print(f"left behind: {leak}", file=sys.stderr)
    return {
        "faults_injected": injected.total(),
        **audit(folder),
        "leaked": len(leaks),
        "wall_s": round(time.monotonic() - started),
        "injected": dict(injected),
        "recovery_s": {target: round(median(times)) for target, times in recoveries.items() if times},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder for the run, which then stays")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(sys.stderr):  # Ray prints its warnings.
        figures = measure((arguments.keep or Path(temporary)).absolute(), arguments.faults, arguments.seed)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{key:17}{value}" for key, value in figures.items()))
    sys.exit(any(figures[name] for name in ("lost", "trained_twice", "faults_scored", "leaked")))


if __name__ == "__main__":
    main()
