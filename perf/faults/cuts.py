"""The sampled tokens that cuts throw away, with and without going on from the last turn.

One run of ten-turn rollouts gets the same cuts twice, at the same turns: first with `rollouts.resume=off`, and then,
after the stop that ends that half, with the default. A token is thrown away if the engine's ledger has it and no
trained rollout does.
"""

import random
import sys
import time
from collections import Counter
from pathlib import Path

from perf.faults.audit import thrown_away
from perf.faults.driver import Driver
from perf.faults.injector import Injector
from perf.faults.workload import read_samples

CALLS = 10
CUTS = ("kill RolloutWorker", "kill Sandbox", "kill ServeReplica", "kill node")
STEPS_BETWEEN = 1


def cut_twice(folder: Path, injector: Injector, driver: Driver, draws: random.Random) -> float:
    """Make both halves' cuts, and end the run. Return the time between the halves."""
    turns = [draws.randint(2, CALLS - 1) for _ in (*CUTS, "stop")]
    _cut(folder, injector, driver, turns)
    driver.stop()
    switched_at = time.time()
    driver.overrides.append("rollouts.resume=auto")
    driver.start()
    _cut(folder, injector, driver, turns)
    driver.finish()
    return switched_at


def compare_halves(folder: Path, switched_at: float) -> dict[str, float]:
    lost = thrown_away(folder)
    without = sum(sample.tokens for sample in lost if sample.time < switched_at)
    with_resume = sum(sample.tokens for sample in lost if sample.time >= switched_at)
    return {"thrown_without": without, "thrown_with": with_resume, "fall": round(1 - with_resume / without, 3)}


def _cut(folder: Path, injector: Injector, driver: Driver, turns: list[int]) -> None:
    """Make each cut once a rollout has reached its turn, and return at the turn for the stop."""
    for cut, turn in zip((*CUTS, "stop"), turns, strict=True):
        injector.recover(STEPS_BETWEEN)
        _wait_for_turn(folder, driver, turn)
        print(time.strftime("[%H:%M:%S]"), f"{cut} at turn {turn}", file=sys.stderr)
        if cut != "stop":
            injector.faults[cut]()


def _wait_for_turn(folder: Path, driver: Driver, turn: int) -> None:
    """Wait until a rollout that begins from now on has had that many replies."""
    begun = {sample.conversation for sample in read_samples(folder)}

    def is_reached() -> bool:
        replies = Counter(sample.conversation for sample in read_samples(folder) if sample.conversation not in begun)
        return max(replies.values(), default=0) >= turn

    driver.wait_for(f"turn {turn}", is_reached)
