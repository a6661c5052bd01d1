"""One run of a given size: its idle cost, one wave of rollouts that fills it, and what that leaves behind."""

import http.client
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from clawtree.actors.buffer.buffer import RolloutBuffer
from clawtree.actors.model_files.local import fetch_model
from clawtree.actors.runtime import hosting
from clawtree.actors.runtime.hosting import submit
from clawtree.api import load_settings, read_rollouts
from clawtree.core.records.rollout import Rollout
from clawtree.jobs.launch.run_actors import RunActors, start_run_actors
from clawtree.jobs.plan.plan import Plan, prepare
from clawtree.jobs.supervision.supervisor import fetch
from clawtree.proxy.server.admin import ProxyAddress
from perf.rollouts.meter import ResourceMeter, machine_cpu_s
from perf.rollouts.workload import GROUP, HARNESS, SETTINGS, PacedEngine, key_of, write_tasks

IDLE_S = 15
SETTLE_S = 5
"""The time for idle connections to close, and for the kernel to finish with ended sandboxes."""
WAVE_TIMEOUT_S = 3600
QUICK_REPLY_S = 0.5
WARM_UP_TASKS = 2


@dataclass
class Bench:
    """A run's actors, through which waves of rollouts are sent."""

    plan: Plan
    run_actors: RunActors
    engine: hosting.Actor[PacedEngine]
    proxy: ProxyAddress
    buffer: hosting.Actor[RolloutBuffer]
    waves: int = 0

    def run_wave(self, reply_s: float, tasks: int | None = None) -> None:
        """Run one wave. It is an evaluation of a new policy version, so no score is reused."""
        self.waves += 1
        assert self.plan.tasks
        chosen = [self.plan.tasks[index] for index in range(tasks or len(self.plan.tasks))]
        fetch(submit(self.engine.remote.pace, reply_s, len(chosen) * GROUP))
        evaluation = submit(self.buffer.remote.evaluate, chosen, GROUP, self.waves)
        self.run_actors.supervisor.wait(evaluation, f"wave {self.waves}", timeout_s=WAVE_TIMEOUT_S)
        fetch(evaluation)

    def rest(self, seconds: float) -> None:
        """Wait while the driver goes on checking the workers, as it does during a wave."""
        self.run_actors.supervisor.wait(submit(self.engine.remote.rest, seconds), "resting")

    def rollouts(self) -> list[Rollout]:
        return list(read_rollouts(self.plan.folder.path))


@contextmanager
def start_bench(size: int, overrides: Sequence[str]) -> Iterator[Bench]:
    with TemporaryDirectory() as folder:
        write_tasks(Path(folder, "tasks"), size // GROUP)
        own = [f"tasks={folder}/tasks", f"run.dir={folder}/run", f"harness={HARNESS}", "sandbox=bubblewrap"]
        own += [f"rollouts.concurrency={size}", *SETTINGS, "device=cpu", "ray.dashboard=false"]
        with prepare("eval", load_settings(None, [*own, *overrides])) as plan, start_run_actors(plan) as run_actors:
            build = partial(PacedEngine, fetch_model(plan.model, weights=False))
            engine = hosting.Actor(hosting.Engine, "perf", build)
            proxies = run_actors.start_proxy([engine.remote])
            buffer = run_actors.start_rollouts(proxies)
            bench = Bench(plan, run_actors, engine, proxies.address(), buffer)
            # Every actor loads its code and opens its connections before anything is measured.
            bench.run_wave(0, min(WARM_UP_TASKS, size // GROUP))
            if run_actors.supervisor.status.faults:
                raise SystemExit(f"the warm-up faulted: {run_actors.supervisor.status.last_fault}")
            bench.rest(SETTLE_S)
            yield bench


def measure_wave(size: int, reply_s: float, overrides: Sequence[str]) -> dict[str, Any]:
    with start_bench(size, overrides) as bench:
        meter = ResourceMeter()
        meter.record_roles()
        idle_cores = _idle_cores(bench, meter)
        held = meter.holdings()
        idle_mb = meter.memory_mb()

        began = time.monotonic()
        machine = machine_cpu_s()
        before = meter.cpu_s()
        with meter:
            bench.run_wave(reply_s)
            bench.rest(SETTLE_S)
        used = _minus(meter.cpu_s(), before)
        machine = machine_cpu_s() - machine
        wall_s = time.monotonic() - began

        rollouts = [rollout for rollout in bench.rollouts() if rollout.version == bench.waves]
        leaks = _leaks(bench, meter, held)
    cpu_ms = {part: (used[part] - idle_cores[part] * wall_s) * 1000 / size for part in used}
    memory_mb = {part: grown / size for part, grown in _minus(meter.peak_memory, idle_mb).items()}
    has_memory = bool(meter.peak_memory)
    return {
        "peak_concurrent": meter.peak_clients,
        **_outcomes(rollouts, size),
        "leaked": sum(leaks.values()),
        "cpu_ms_per_rollout": round(sum(cpu_ms.values()), 1),
        "mb_per_rollout": round(sum(memory_mb.values()), 2) if has_memory else None,
        "idle_cores": round(sum(idle_cores.values()), 3),
        "idle_mb": round(sum(idle_mb.values()) - idle_mb["kernel"]),
        "cpu_ms_with_fleet": round(sum(used.values()) * 1000 / size, 1),
        "cpu_ms_whole_machine": round(machine * 1000 / size, 1),
        "wall_s": round(wall_s),
        "leaks": leaks,
        "cpu_ms_by_part": _rounded(cpu_ms, 1),
        "mb_by_part": _rounded(memory_mb, 3) if has_memory else {},
        "idle_mb_by_part": _rounded({**idle_mb, "kernel": 0}, 0),
    }


def measure_growth(size: int, waves: int, overrides: Sequence[str]) -> dict[str, Any]:
    with start_bench(size, overrides) as bench:
        meter = ResourceMeter()
        heaps = []
        meter.record_roles()
        held = meter.holdings()
        for _ in range(waves):
            bench.run_wave(QUICK_REPLY_S)
            heaps.append(meter.heap_mb())
        bench.rest(SETTLE_S)
        rollouts = [rollout for rollout in bench.rollouts() if rollout.version > 1]
        leaks = _leaks(bench, meter, held)
    heap_mb = [round(sum(heap.values()), 1) for heap in heaps]
    return {
        "memory_growth": round(heap_mb[-1] / heap_mb[1], 3),
        "mb_after_waves": heap_mb,
        "mb_grown_in_second_half": _rounded(_minus(heaps[-1], heaps[waves // 2 - 1]), 1),
        **_outcomes(rollouts, size * waves),
        "leaked": sum(leaks.values()),
        "leaks": leaks,
    }


def _outcomes(rollouts: Sequence[Rollout], expected: int) -> dict[str, int]:
    """Count the faulted rollouts, and the lost ones: those that lack five stored calls or a full score."""
    whole = {(each.version, each.task, each.member) for each in rollouts if each.score == 1 and len(each.calls) == 5}
    return {"lost": expected - len(whole), "faulted": sum(bool(each.fault) for each in rollouts)}


def _leaks(bench: Bench, meter: ResourceMeter, before: Counter[tuple[str, str]]) -> dict[str, int]:
    leaks = dict.fromkeys(("processes", "folders", "cgroups", "descriptors"), 0)
    for (kind, holder), count in (meter.holdings() - before).items():
        print(f"Leaked: {count} {kind}, {holder}", file=sys.stderr)
        leaks[kind] += count
    keys = [key_of(rollout) for rollout in bench.rollouts() if rollout.calls]
    return leaks | {"sessions": _open_sessions(bench.proxy, keys)}


def _open_sessions(proxy: ProxyAddress, keys: Sequence[str]) -> int:
    """Count the keys that a replica still accepts."""
    accepted = 0
    for replica in proxy.replicas:
        with closing(http.client.HTTPConnection(*replica, timeout=60)) as connection:
            for key in keys:
                connection.request("GET", f"{proxy.prefix}/v1/models", headers={"x-api-key": key})
                response = connection.getresponse()
                response.read()
                accepted += response.status != http.client.UNAUTHORIZED
    return accepted


def _idle_cores(bench: Bench, meter: ResourceMeter) -> dict[str, float]:
    began = time.monotonic()
    before = meter.cpu_s()
    bench.rest(IDLE_S)
    return {part: used / (time.monotonic() - began) for part, used in _minus(meter.cpu_s(), before).items()}


def _minus(after: Mapping[str, float], before: Mapping[str, float]) -> dict[str, float]:
    return {part: after.get(part, 0) - before.get(part, 0) for part in {*after, *before}}


def _rounded(parts: Mapping[str, float], digits: int) -> dict[str, float]:
    ranked = sorted(parts.items(), key=lambda item: -item[1])
    return {part: round(value, digits) for part, value in ranked if round(value, digits)}
