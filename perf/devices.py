"""Measure many concurrent browser environments in the device pool. Each starts a mock app's task, and solves it."""

import argparse
import asyncio
import json
import time
from contextlib import suppress
from typing import Any

import psutil

from clawtree.actors.device.pool import DevicePool
from clawtree.actors.device.settings import DeviceSettings
from clawtree.bench.gui_tasks.sources import load_named
from clawtree.bench.tasks.task import Task
from clawtree.core.errors import ClawtreeError

AT_ONCE = 4
"""How many environments are started or acted on at a time. All of them stay live."""
IDLE_S = 10


class Meter:
    """The CPU time and memory of this process, Playwright's driver and all of Chromium."""

    def __init__(self) -> None:
        self._cpu_s: dict[int, float] = {}

    def cpu_s(self) -> float:
        """Return the CPU time so far. A process that has ended counts with its last reading."""
        for process in self._processes():
            with suppress(psutil.Error):
                self._cpu_s[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._cpu_s.values())

    def memory_mb(self) -> float:
        """Return the proportional set size, in which shared pages count once."""
        total = 0
        for process in self._processes():
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 2**20

    def _processes(self) -> list[psutil.Process]:
        return [psutil.Process(), *psutil.Process().children(recursive=True)]


async def measure(count: int) -> dict[str, Any]:
    tasks = load_named("apps:train", 0, count)
    pool = DevicePool(DeviceSettings(count=count, timeout_s=300))
    meter = Meter()
    slots = asyncio.Semaphore(AT_ONCE)
    began = time.monotonic()

    async def start(task: Task) -> str:
        assert task.device
        async with slots:
            lease = await pool.lease("browser", "perf")
            await pool.reset(lease, task.device)
            await pool.observe(lease)
            return lease

    async def solve(lease: str) -> tuple[int, bool]:
        async with slots:
            actions = await pool.solve(lease)
            assert actions
            outcome = await pool.score(lease, actions[-1])
            return len(actions) - 1, bool(outcome and outcome.score == 1)

    async def observe(lease: str) -> None:
        async with slots:
            await pool.observe(lease)

    try:
        memory_before = meter.memory_mb()
        cpu_before = meter.cpu_s()
        leases = await asyncio.gather(*(start(tasks[index]) for index in range(count)))
        cpu_started = meter.cpu_s()
        episodes = await asyncio.gather(*map(solve, leases))
        cpu_solved = meter.cpu_s()
        await asyncio.gather(*map(observe, leases))
        cpu_observed = meter.cpu_s()
        await asyncio.sleep(IDLE_S)
        idle_s = meter.cpu_s() - cpu_observed
        memory = meter.memory_mb() - memory_before
        counts = await pool.counts()
    finally:
        await pool.close()
    return {
        "live": counts["live"],
        "solved": sum(solved for _, solved in episodes),
        "restarts": counts["restarts"],
        "memory_mb_each": round(memory / count, 1),
        "start_cpu_s_each": round((cpu_started - cpu_before) / count, 2),
        "idle_cpu_percent_each": round(100 * idle_s / IDLE_S / count, 2),
        "action_cpu_ms": round(1000 * (cpu_solved - cpu_started) / sum(actions for actions, _ in episodes)),
        "screenshot_cpu_ms": round(1000 * (cpu_observed - cpu_solved) / count),
        "wall_s": round(time.monotonic() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("give a count above 0")
    try:
        figures = asyncio.run(measure(arguments.count))
    except ClawtreeError as error:
        raise SystemExit(f"perf.devices: {error}") from None
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:24}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
